use std::fs;

use pawl_waiting::until;

use super::*;
use crate::Connection;
use crate::config::Sources;

fn connection(login: &str) -> Result<Connection, Error> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("worker.toml");
    fs::write(&path, format!("brokers = 'a:1'\n[login]\n{login}")).unwrap();
    Sources::file(path)?.connection()
}

fn first_token(login: &str) -> Result<String, String> {
    Ok(connection(login).unwrap().tokens.unwrap().current()?.value.expose().into())
}

#[tokio::test]
async fn a_token_file_is_read_again_when_it_changes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}first\r\n").unwrap();
    let variables = [("PAWL_BROKERS", "a:1"), ("PAWL_LOGIN__TOKEN_FILE", file.path().to_str().unwrap())];
    let tokens = Sources::default().with_variables(variables).connection().unwrap().tokens.unwrap();
    assert_eq!(tokens.current().unwrap().value.expose(), "first");
    fs::write(&file, "second").unwrap();
    until(async || tokens.current().unwrap().value.expose() == "second").await;
}

#[test]
fn a_command_gets_its_arguments_as_they_are() {
    assert_eq!(first_token("token_command = ['printf', '%.3s', 'a.b, $HOME']").unwrap(), "a.b");
    assert_eq!(first_token("token_command = 'echo a.b'").unwrap(), "a.b");
}

#[test]
fn a_failure_names_its_setting_and_quotes_no_secret() {
    for (login, expected) in [
        ("token_file = '/hunter2'", "cannot read login.token_file: No such file"),
        ("token_command = ['/hunter2']", "login.token_command cannot be run"),
        (
            "token_command = ['sh', '-c', 'echo hunter2; echo hunter2 >&2; exit 3']",
            "exit status: 3; run it by hand",
        ),
        ("token_command = ['echo', 'Bearer hunter2']", "holds a space"),
        ("token_command = ['yes', 'hunter2']", "under 1 MiB"),
    ] {
        let failure = first_token(login).unwrap_err();
        assert!(failure.contains(expected) && !failure.contains("hunter2"), "{failure}");
    }
}

#[test]
fn wrong_settings_are_refused_with_their_mend() {
    for (login, expected) in [
        ("token_file = 'a'\ntoken_command = 'b'", "keep one"),
        ("token_fle = 'a'", "did you mean `login.token_file`?"),
        ("token_command = []", "give a list"),
        ("token_command = 'a | b'", "no shell runs it"),
        ("oidc_url = 'https://a'", "set both"),
        ("oidc_url = 'a'", "must be a URL"),
        ("oidc_client_id = 'a'", "no `oidc_url`"),
        ("aws_msk_region = 'auto'", "such as \"eu-west-1\""),
        ("extensions = { auth = 'a' }", "not `auth`"),
        ("extensions = 'a'", "name=value"),
    ] {
        let error = connection(login).unwrap_err().to_string();
        assert!(error.contains(expected), "{login}: {error}");
    }
}

#[test]
fn extensions_keep_their_letter_case_and_stay_out_of_debug() {
    for login in ["Extensions = { logicalCluster = 'lkc-1' }", "extensions = 'logicalCluster=lkc-1'"] {
        let connection = connection(login).unwrap();
        assert_eq!(connection.extensions["logicalCluster"].expose(), "lkc-1");
        assert!(!format!("{connection:?}").contains("lkc-1"));
    }
}

#[test]
fn another_programs_section_of_the_same_name_is_left_alone() {
    assert!(connection("user = 'ada'").unwrap().tokens.is_none());
}

#[test]
fn a_jwt_says_when_it_expires() {
    let jwt = |claims| format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims));
    assert_eq!(
        expiry_in(&jwt(r#"{"exp": 1.5}"#)),
        Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1500))
    );
    assert_eq!(
        [r#"{"exp": -1}"#, r#"{"exp": 1e300}"#, "{}"].map(|claims| expiry_in(&jwt(claims))),
        [None; 3]
    );
}

#[test]
fn the_region_is_found_in_a_brokers_name() {
    let brokers = "boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098";
    assert_eq!(region_of("auto", brokers).unwrap(), "us-east-2");
}
