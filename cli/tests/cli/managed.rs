//! The settings for managed services, and what each says when it logs in.

use std::fs;
use std::path::Path;

use axum::http::StatusCode;
use pawl::config::Sources;
use pawl_tests::LoginDesk;

use crate::forwarder::Endpoint;
use crate::support::{Outcome, command};

const MANAGED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/managed");
const PASSWORD: (&str, &str) = ("PAWL_KAFKA__SASL_PASSWORD", "hunter2");

fn list_topics(file: &str, desk: &LoginDesk, variables: &[(&str, &str)]) -> Outcome {
    let mut list = command(&["topic", "list", "--brokers", &desk.address.to_string(), "--config"]);
    list.arg(Path::new(MANAGED).join(file)).env("PAWL_KAFKA__SECURITY_PROTOCOL", "SASL_PLAINTEXT");
    Outcome::of(list.env("RUST_LOG", "pawl=debug").envs(variables.iter().copied()), b"")
}

#[test]
fn each_file_makes_a_worker_and_logs_in_as_its_service_asks() {
    let provider = Endpoint::start(|_| r#"{"access_token": "a.b.c", "expires_in": "3600"}"#);
    let url = provider.url();
    let oidc = [("PAWL_LOGIN__OIDC_URL", url.as_str()), ("PAWL_LOGIN__OIDC_CLIENT_SECRET", "hunter2")];
    let aws = [("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"), ("AWS_SECRET_ACCESS_KEY", "hunter2")];
    let bearer = "auth=Bearer a.b.c\x01identityPoolId=pool-0000\x01logicalCluster=lkc-00000\x01";
    let services: [(_, &[_], _, _); 7] = [
        (
            "confluent-cloud.toml",
            &[PASSWORD, ("PAWL_REGISTRY__PASSWORD", "hunter2")],
            "PLAIN",
            "\0API_KEY\0hunter2",
        ),
        ("confluent-cloud-oauth.toml", &oidc, "OAUTHBEARER", bearer),
        ("event-hubs.toml", &[PASSWORD], "PLAIN", "\0$ConnectionString\0hunter2"),
        ("google.toml", &[PASSWORD], "PLAIN", "gserviceaccount.com\0hunter2"),
        ("msk.toml", &aws, "OAUTHBEARER", "auth=Bearer aHR0cHM6Ly9rYWZrYS5ldS13ZXN0LTEu"),
        ("redpanda.toml", &[PASSWORD], "SCRAM-SHA-256", "n=billing,"),
        ("warpstream.toml", &[PASSWORD], "PLAIN", "\0ccun_00000\0hunter2"),
    ];
    assert_eq!(fs::read_dir(MANAGED).unwrap().count(), services.len());
    for (file, variables, mechanism, message) in services {
        Sources::file(Path::new(MANAGED).join(file))
            .unwrap()
            .with_variables(variables.iter().copied())
            .config()
            .unwrap();
        let desk = LoginDesk::start();
        let refused = list_topics(file, &desk, variables);
        assert!(
            refused.stderr.contains("refused the") && !refused.stderr.contains("hunter2"),
            "{file}: {refused:?}"
        );
        let heard = desk.login();
        assert!(heard.0 == mechanism && heard.1.contains(message), "{file}: {heard:?}");
    }
    let asked = &provider.posts()[0];
    assert_eq!(
        (asked.header("authorization"), asked.text()),
        (Some("Basic YmlsbGluZzpodW50ZXIy"), "grant_type=client_credentials")
    );
}

#[test]
fn a_login_that_gets_no_token_says_why_and_quotes_no_secret() {
    let refusal = r#"{"error": "invalid_client", "error_description": "hunter2 is wrong"}"#;
    let provider = Endpoint::start(move |_| (StatusCode::UNAUTHORIZED, refusal));
    let url = format!("{}?key=hunter2", provider.url());
    let oidc = [("PAWL_LOGIN__OIDC_URL", url.as_str()), ("PAWL_LOGIN__OIDC_CLIENT_SECRET", "hunter2")];
    for (file, variables, cause) in [
        ("confluent-cloud-oauth.toml", &oidc[..], "login.oidc_url answered 401 (invalid_client)"),
        ("msk.toml", &[], "there are no AWS credentials"),
    ] {
        let failed = list_topics(file, &LoginDesk::start(), variables);
        assert!(
            failed.code == Some(1) && failed.stderr.contains(cause) && !failed.stderr.contains("hunter2"),
            "{failed:?}"
        );
    }
}

#[test]
fn a_properties_file_serves_a_command_with_one_note() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../framework/samples/clients/confluent-java.properties");
    let desk = LoginDesk::start();
    let refused = list_topics(file, &desk, &[]);
    let notes = Vec::from_iter(refused.stderr.lines().filter(|line| line.contains("passing over")));
    assert!(
        matches!(notes[..], [note] if note.ends_with("acks, key.deserializer, value.deserializer")),
        "{refused:?}"
    );
    assert_eq!(desk.login(), ("PLAIN".into(), "\0KEY\0se/cr+et=".into()));
}
