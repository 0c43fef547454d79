use std::fs;

use crate::config::Sources;
use crate::{Config, Error};

const CONFLUENT_JAVA: &str = include_str!("../../../samples/clients/confluent-java.properties");
const CONFLUENT_LIBRDKAFKA: &str = include_str!("../../../samples/clients/confluent-librdkafka.properties");
const EVENT_HUBS: &str = include_str!("../../../samples/clients/event-hubs-java.properties");

/// The settings of a worker whose TOML file names this properties file.
fn config(properties: impl AsRef<[u8]>, toml: &str) -> Result<Config, Error> {
    let directory = tempfile::tempdir().unwrap();
    let [worker, client] = ["worker.toml", "client.properties"].map(|name| directory.path().join(name));
    fs::write(&client, properties).unwrap();
    fs::write(&worker, format!("kafka_properties = {client:?}\ngroup = 'g'\ntopics = ['t']\n{toml}"))
        .unwrap();
    Sources::file(worker)?.config()
}

fn login(config: &Config) -> [Option<&str>; 4] {
    ["security.protocol", "sasl.mechanism", "sasl.username", "sasl.password"]
        .map(|name| config.kafka.get(name))
}

#[test]
fn confluent_clouds_files_give_one_login_and_the_registry() {
    for file in [CONFLUENT_JAVA, CONFLUENT_LIBRDKAFKA] {
        let config = config(file, "").unwrap();
        assert_eq!(config.brokers, "pkc-1.eu-west-1.example.com:9092");
        assert_eq!(login(&config), ["SASL_SSL", "PLAIN", "KEY", "se/cr+et="].map(Some));
        assert_eq!(config.kafka.get("session.timeout.ms"), Some("45000"));
        assert_eq!(config.registry.password.unwrap().expose(), "sr:secret");
    }
}

#[test]
fn event_hubs_connection_string_stays_whole() {
    let password = "Endpoint=sb://shop.example.com/;SharedAccessKeyName=worker;SharedAccessKey=a+b=";
    assert_eq!(
        login(&config(EVENT_HUBS, "").unwrap()),
        ["SASL_SSL", "PLAIN", "$ConnectionString", password].map(Some)
    );
}

#[cfg(feature = "aws")]
#[test]
fn both_of_msks_files_log_in_by_iam_in_the_brokers_region() {
    let brokers = "brokers = 'b-1.shop.c2.kafka.eu-west-1.amazonaws.com:9098'";
    for file in [
        include_str!("../../../samples/clients/msk-iam-java.properties"),
        include_str!("../../../samples/clients/msk-oauthbearer-java.properties"),
    ] {
        let config = config(file, brokers).unwrap();
        assert!(config.tokens.is_some() && config.connection().validate_for_use().is_ok());
    }
}

#[cfg(feature = "oidc")]
#[test]
fn oidc_is_taken_from_java_and_from_librdkafka() {
    let start = "bootstrap.servers=a:1\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://id/token\n";
    for rest in [
        "sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.jaas.config=a.OAuthBearerLoginModule required clientId='me' clientSecret=\"s\" extension_logicalCluster='lkc';",
        "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=me\nsasl.oauthbearer.client.secret=s\n\
         sasl.oauthbearer.extensions=logicalCluster=lkc",
    ] {
        let login = config(format!("{start}{rest}"), "").unwrap().login;
        assert_eq!(login.oidc_client_id.as_deref(), Some("me"));
        assert_eq!(
            (login.oidc_client_secret.unwrap().expose(), login.extensions["logicalCluster"].expose()),
            ("s", "lkc")
        );
    }
}

#[test]
fn pawls_own_settings_win_and_excuse_what_they_replace() {
    let file = "bootstrap.servers={{ BOOTSTRAP }}\nsasl.mechanism=GSSAPI\nssl.truststore.location=/gone.jks\nclient.id=theirs";
    let toml =
        "brokers = 'a:1'\nlogin.token_file = 'token'\n[kafka]\nssl.ca.location = 'probe'\nclient.id = 'ours'";
    let config = config(file, toml).unwrap();
    assert_eq!((config.kafka.get("client.id"), config.kafka.get("sasl.mechanism")), (Some("ours"), None));
}

#[test]
fn a_registrys_login_that_cannot_be_followed_is_refused_unless_the_settings_give_one() {
    for source in ["basic.auth.credentials.source=SASL_INHERIT", "bearer.auth.credentials.source=OAUTHBEARER"]
    {
        let file =
            format!("bootstrap.servers=a:1\nschema.registry.url=https://registry.example.com\n{source}");
        assert!(config(&file, "").unwrap_err().to_string().contains("under [registry]"));
        config(&file, "registry.token = 't'").unwrap();
    }
}

#[test]
fn a_backslash_is_an_escape_only_in_javas_files() {
    let password = |line: &str| {
        config(format!("bootstrap.servers=a:1\n{line}"), "")
            .unwrap()
            .kafka
            .get("sasl.password")
            .map(String::from)
    };
    assert_eq!(password(r"sasl.password=a\b\user\").unwrap(), r"a\b\user\");
    let jaas =
        "sasl.jaas.config=a.PlainLoginModule required \\\n  username=u \\\n  password=\"\\u00e9\\\\\"é\";";
    assert_eq!(password(jaas).unwrap(), "é\"é");
}

#[test]
fn all_that_cannot_work_is_told_at_once_and_no_secret_with_it() {
    let store = tempfile::NamedTempFile::new().unwrap();
    fs::write(&store, [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]).unwrap();
    let file = format!(
        "bootstrap.servers=a:1\nssl.truststore.location={}\nssl.keystore.location=/gone.p12\nsasl.mechanism=GSSAPI\n\
         session.timeout.ms=45s\nsasl.pasword=hunter2\nsasl.username={{{{ KEY }}}}\n\
         sasl.jaas.config=a.PlainLoginModule required\npassword=\"hunter2\";\nhunter2/+\nkey.deserializer=a.B",
        store.path().display()
    );
    let error = config(file, "").unwrap_err().to_string();
    let mends = [
        "Line 2: `ssl.truststore.location` is a JKS file",
        "keytool -importkeystore",
        "Line 3: `ssl.keystore.location` cannot be read",
        "Line 4: `sasl.mechanism` is Kerberos",
        "Line 5: `session.timeout.ms` must be a whole number",
        "Line 6: `sasl.pasword` is unknown; did you mean `sasl.password`?",
        "Line 7: `sasl.username` holds a placeholder; fill it in, or set PAWL_KAFKA__SASL_USERNAME",
        "Line 8: `sasl.jaas.config` has no password",
        "Line 9: it is no property",
        "Line 10: it is no property",
    ];
    assert_eq!(Vec::from_iter(mends.into_iter().filter(|mend| !error.contains(mend))), [""; 0], "{error}");
    assert!(!error.contains("hunter2") && !error.contains("deserializer"), "{error}");
}

#[test]
fn a_file_as_editors_save_it_gives_the_same() {
    let shouted = CONFLUENT_JAVA
        .replace("bootstrap.servers=", "\n  Bootstrap.Servers : ")
        .replace("PLAIN\n", "plain \t\n");
    let utf16 = format!("\u{feff}{CONFLUENT_JAVA}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = config(CONFLUENT_JAVA, "").unwrap();
    for file in [
        format!("\u{feff}{}", CONFLUENT_JAVA.replace('\n', "\r\n")).into_bytes(),
        shouted.into_bytes(),
        utf16,
    ] {
        let config = config(file, "").unwrap();
        assert_eq!((&config.brokers, login(&config)), (&clean.brokers, login(&clean)));
    }
}

#[test]
fn a_properties_file_of_any_name_can_stand_for_a_toml_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, CONFLUENT_LIBRDKAFKA).unwrap();
    assert_eq!(crate::Connection::load(&file).unwrap().kafka.get("sasl.username"), Some("KEY"));
    assert_eq!(Sources::file(&file).unwrap().registry().unwrap().username.unwrap().expose(), "SRKEY");
}

#[test]
fn a_short_value_is_no_sign_of_a_broken_line_if_the_property_exists() {
    assert_eq!(config("bootstrap.servers=a:1\nacks=1", "").unwrap().kafka.get("acks"), None);
}
