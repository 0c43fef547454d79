//! MSK's token, against AWS's own signer.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use pawl_tests::LoginDesk;
use pawl_tests::apache::output_of;

use crate::support::{Outcome, command};

/// The URL in a token, with its parameters sorted, and without the one that names the signer.
fn parts_of(token: &str) -> Vec<String> {
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.trim()).unwrap()).unwrap();
    let mut parts = Vec::from_iter(
        url.split(['?', '&']).filter(|part| !part.starts_with("User-Agent=")).map(String::from),
    );
    parts.sort();
    parts
}

#[test]
fn the_token_is_the_one_that_aws_signs_for_the_same_credentials_and_time() {
    let (key, secret) = ("AKIDEXAMPLE", "wJalr/K7+EXAMPLE");
    for session in [None, Some("FQo/a+b==")] {
        let desk = LoginDesk::start();
        let mut list = command(&["topic", "list", "--brokers", &desk.address.to_string()]);
        list.env("PAWL_LOGIN__AWS_MSK_REGION", "eu-west-1")
            .env("PAWL_KAFKA__SECURITY_PROTOCOL", "SASL_PLAINTEXT");
        list.env("AWS_ACCESS_KEY_ID", key).env("AWS_SECRET_ACCESS_KEY", secret);
        Outcome::of(list.envs(session.map(|token| ("AWS_SESSION_TOKEN", token))), b"")
            .fails(1, "refused the token");
        let (_, message) = desk.login();
        let ours = parts_of(message.split_once("Bearer ").unwrap().1.trim_end_matches('\x01'));

        let time = ours.iter().find_map(|part| part.strip_prefix("X-Amz-Date=")).unwrap();
        let theirs = output_of(
            crate::python("tests/clients/aws/sign.py").args(["eu-west-1", time, key, secret]).args(session),
        );
        assert_eq!(ours, parts_of(&theirs));
    }
}
