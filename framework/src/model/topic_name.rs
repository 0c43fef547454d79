use super::Error;

/// Kafka's own rule for the name of a topic.
pub(crate) fn check_topic_name(name: &str) -> Result<(), Error> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::config(format!(
        "\"{name:.260}\" is not a topic name: use 1 to 249 ASCII letters, digits, '.', '_' and '-'"
    )))
}
