use std::fmt;
use std::sync::Arc;

/// Why Pawl could not do what it was asked.
///
/// The message is one line that names the cause and, where there is one, the mend. It never holds a secret.
/// `Debug` prints the same line, so that returning the error from `main` reads well.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The kinds of [`Error`], told apart by what the caller can do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong. Trying again cannot help.
    Config,
    /// No broker answered in time.
    Unreachable,
    /// The cluster refused the login, or the user lacks a permission.
    Denied,
    /// The topic, partition, group or entry does not exist.
    NotFound,
    /// What was to be created exists already.
    AlreadyExists,
    /// Kafka refused or failed the request for another reason.
    Kafka,
    /// The dead-letter store cannot be opened, read or written.
    Store,
    /// A call outlived its time-out and could not be stopped.
    Stuck,
    /// A bug in Pawl, or a lack of threads or memory.
    // A kind of a later release reads as this one.
    #[serde(other)]
    Internal,
}

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: one_line(&message.into()).into() }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Messages quote names and reasons from outside, which must not break a log line or steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.trim_end().chars() {
        if c.is_control() {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_break_the_line_or_reach_the_terminal() {
        let error = Error::new(ErrorKind::NotFound, "no topic a\nb\x1b[2J\n");
        assert_eq!(format!("{error:?}"), r"no topic a\nb\u{1b}[2J");
    }
}
