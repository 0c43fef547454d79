use std::io::Write;

use tempfile::NamedTempFile;

use super::*;
use crate::ErrorKind;

const REQUIRED: &str = "brokers = \"127.0.0.1:9092\"\ngroup = \"billing\"\ntopics = [\"orders\"]\n";
const SECRET: &str = "hunter2-s3cret";

/// Every setting but those of tenants, and none at its default.
const EVERYTHING: &str = r#"
brokers = ["a:1", "b:2"]
group = "billing"
topics = ["orders", "^audit-[0-9]{1,3}"]
start = "latest"
concurrency = 8
ordering = "strict-key"
handler_timeout = "1m 30s"
drain_timeout = 0
max_buffered_bytes = "1.5MiB"
rate_limit = 0.5

[commit]
every = 1_000_000
interval = "250ms"

[retry]
attempts = 2
initial = "1s"
max = "2s"

[replay]
attempts = 0
initial = "2 hours"
max = "7d"

[dead_letters]
path = "/var/lib/billing"
max_bytes = "2GB"
topic = "billing.pawl"
single_worker = true
adopt = true

[breaker]
enabled = false

[notify]
url = "https://example.com/hook"

[http]
listen = "localhost:9464"
token = "t"

[kafka]
"client.id" = "quoted"
linger.ms = 20
socket.nagle.disable = true
"#;

fn saved(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn sources(bytes: impl AsRef<[u8]>) -> Result<Sources, Error> {
    Sources::file(saved(bytes).path())
}

fn read(extra: &str, variables: &[(&str, &str)]) -> Result<Config, Error> {
    sources(format!("{REQUIRED}{extra}"))?.with_variables(variables.iter().copied()).config()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, advice: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains(advice), "{error:?} lacks {advice:?}");
    assert!(!error.to_string().contains(SECRET), "{error:?} shows the secret");
}

#[test]
fn a_file_and_the_builder_can_say_the_same() {
    let built = Config::builder()
        .brokers("a:1,b:2")
        .group("billing")
        .topics(["orders", "^audit-[0-9]{1,3}"])
        .start(Start::Latest)
        .concurrency(8)
        .ordering(Ordering::StrictKey)
        .handler_timeout(Duration::from_secs(90))
        .drain_timeout(Duration::ZERO)
        .max_buffered_bytes(3 << 19)
        .rate_limit(0.5)
        .commit_every(1_000_000)
        .commit_interval(Duration::from_millis(250))
        .retry(2, Duration::from_secs(1), Duration::from_secs(2))
        .replay(0, Duration::from_hours(2), Duration::from_hours(7 * 24))
        .dead_letters_path("/var/lib/billing")
        .dead_letters_max_bytes(2_000_000_000)
        .dead_letters_topic("billing.pawl")
        .single_worker(true)
        .adopt_store(true)
        .breaker(false)
        .notify_url("https://example.com/hook")
        .http_listen(([127, 0, 0, 1], 9464).into())
        .http_token("t")
        .kafka("client.id", "quoted")
        .kafka("queue.buffering.max.ms", "20")
        .kafka("socket.nagle.disable", "true");
    let loaded = sources(EVERYTHING).unwrap().config().unwrap();

    assert_eq!(format!("{loaded:#?}"), format!("{:#?}", built.build().unwrap()));
    assert_eq!(loaded.notify.url.unwrap().expose(), "https://example.com/hook");
    assert_eq!(loaded.http.token.unwrap().expose(), "t");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let meaning = |bytes: Vec<u8>| format!("{:?}", sources(bytes).unwrap().config().unwrap());
    let utf16 =
        |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{EVERYTHING}").encode_utf16().flat_map(unit).collect();
    let shouting = EVERYTHING.replace("[kafka]", "[Kafka]").replace("drain_timeout", "Drain-Timeout");
    let variants = [
        format!("\u{feff}{EVERYTHING}").into(),
        format!("\u{feff}\u{feff}{EVERYTHING}").into(),
        EVERYTHING.replace('\n', "\r\n").into(),
        EVERYTHING.replace('\n', "\r").into(),
        shouting.replace("strict-key", "STRICT_KEY").replace("250ms", "250 MS").replace("MiB", " mib").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for variant in variants {
        assert_eq!(meaning(variant), meaning(EVERYTHING.into()));
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    assert_refused(Config::from_file("no/such.toml"), "cannot read no/such.toml");
    assert_refused(sources(b"group = \"caf\xe9\""), "save it as UTF-8");
    let (half_a_unit, half_a_pair, unmarked_utf16) = (b"\xff\xfe#\0a", b"\xff\xfe#\0\0\xd8", b"#\0a\0");
    for bytes in [&half_a_unit[..], half_a_pair, unmarked_utf16] {
        assert_refused(sources(bytes), "save it as UTF-8");
    }
    assert_refused(sources("#".repeat(2 << 20)), "larger than 1 MiB");
    assert_refused(sources(format!("a = {}", "[".repeat(100_000))), "not TOML");
    assert_refused(sources(format!("{} = 1", ["a"; 100_000].join("."))), "not TOML");
    assert_refused(sources("").unwrap().config(), "`brokers` is not set");
}

#[test]
fn mistakes_in_a_file_are_refused_with_the_key_and_the_mend() {
    for (extra, advice) in [
        ("concurency = 4", "line 4: unknown setting `concurency`; did you mean `concurrency`?"),
        ("[comit]\nevery = 4", "did you mean `commit.every`?"),
        ("single_worker = true", "did you mean `dead_letters.single_worker`?"),
        ("[commit]\nconcurrency = 4", "move `concurrency` above the first [section]"),
        ("[kafka]\nconcurrency = 4", "move it above the first [section]"),
        ("[retry]\njitter = 1", "that section has retry.attempts, retry.initial, retry.max"),
        ("sasl.username = \"a\"", "go under [kafka]"),
        ("GROUP = \"other\"", "repeats line 2"),
        ("handler_timeout = 60s", "go in quotes"),
        ("ordering = “key”", "straight quotes"),
        ("handler_timeout = 60", "`handler_timeout`: expected a duration with its unit"),
        ("handler_timeout = \"-5s\"", "expected a duration"),
        ("handler_timeout = \"1,500ms\"", "without a comma"),
        ("handler_timeout = \"0s\"", "`handler_timeout` is 0s, but must be from 1ms to 24h"),
        ("max_buffered_bytes = 64", "`max_buffered_bytes` is 64 B, but must be from 1.0 KiB"),
        ("max_buffered_bytes = \"lots\"", "expected a size"),
        ("concurrency = 0", "must be from 1 to 100000"),
        ("concurrency = -1", "not negative"),
        ("concurrency = [1]", "not a list"),
        ("retry.attempts = 99999999999", "a smaller number"),
        ("rate_limit = nan", "`rate_limit` is NaN"),
        ("ordering = \"keys\"", r#"one of "none", "key", "strict-key", "partition""#),
        ("ordering = \"strict-key\"", "set `dead_letters.topic`, or `dead_letters.single_worker = true`"),
        ("retry.initial = \"2m\"", "`retry.initial` (2m) is longer than `retry.max` (30s)"),
        ("dead_letters.topic = \"orders\"", "would consume its own dead letters"),
        ("dead_letters.topic = \"a b\"", "is not a topic name"),
        ("http.listen = \"9464\"", "an IP address and a port"),
        ("http.token = \"\"", "it is empty"),
        ("[kafka]\nsecurity.protocl = \"SSL\"", "did you mean `security.protocol`?"),
        ("[kafka]\nsecurity.protocol = \"TLS\"", "`security.protocol` under [kafka] is refused"),
        ("[kafka]\nlinger.ms = 1\n\"queue.buffering.max.ms\" = 2", "repeats line 5"),
    ] {
        assert_refused(read(extra, &[]), advice);
    }
}

#[test]
fn bad_brokers_and_topics_are_refused() {
    for brokers in
        ["http://kafka:9092", "9092", "a:9092 b:9092", "a:99999", "a:", &format!("me:{SECRET}@a:1")]
    {
        assert_refused(read("", &[("PAWL_BROKERS", brokers)]), "`brokers` must be host:port");
    }
    for brokers in ["kafka", "[::1]:9092", "SASL_SSL://a.b-c:1, d_e:2,"] {
        read("", &[("PAWL_BROKERS", brokers)]).unwrap();
    }
    for (topics, advice) in [
        ("", "`topics` is not set"),
        ("orders.*", "a pattern must start with ^"),
        ("^orders(", "not a regular expression"),
        ("a,b,a", "twice"),
        ("billing.pawl", "would consume its own dead letters"),
    ] {
        assert_refused(read("dead_letters.topic = \"billing.pawl\"", &[("PAWL_TOPICS", topics)]), advice);
    }
}

#[test]
fn kafka_properties_that_would_break_a_promise_are_refused_under_every_name() {
    for (name, value) in [
        ("enable.auto.commit", "true"),
        ("Enable.Auto.Commit", "1"),
        ("auto.commit.enable", "true"),
        ("topic.enable.auto.commit", "true"),
        ("enable.auto.offset.store", "true"),
        ("auto.offset.reset", "latest"),
        ("topic.auto.offset.reset", "earliest"),
        ("group.id", "other"),
        ("bootstrap.servers", "a:1"),
        ("metadata.broker.list", "a:1"),
        ("acks", "1"),
        ("topic.request.required.acks", "0"),
        ("enable.idempotence", "false"),
        ("max.in.flight.requests.per.connection", "6"),
        ("message.send.max.retries", "0"),
        ("transactional.id", "t"),
        ("enable.partition.eof", "true"),
        ("delivery.report.only.error", "true"),
    ] {
        let builder = Config::builder().brokers("a:1").group("g").topics(["t"]).kafka(name, value);
        assert_refused(builder.build(), &format!("`{name}` under [kafka] must be"));
    }
    read("[kafka]\nacks = \"all\"\nenable.auto.commit = false\ntopic.metadata.refresh.interval.ms = 9", &[])
        .unwrap();
}

#[test]
fn the_environment_goes_on_top_of_the_file() {
    let password = saved(format!("{SECRET} \r\n"));
    let variables = [
        ("PAWL_GROUP", "other"),
        ("PAWL_TOPICS", "a, ^b{1,2},"),
        ("PAWL_COMMIT__EVERY", "5"),
        ("PAWL_DEAD_LETTERS__SINGLE_WORKER", "Yes"),
        ("PAWL_KAFKA__QUEUE_BUFFERING_MAX_MS", "7"),
        ("PAWL_KAFKA__SASL_PASSWORD_FILE", password.path().to_str().unwrap()),
        ("PAWL_KAFKA__SASL_OAUTHBEARER_ASSERTION_FILE_X", "unknown"),
        ("PAWL_PORT", "tcp://10.0.0.1:80"),
        ("PAWL_OTHER_FILE", "/not/read"),
        ("HOME", "/"),
    ];
    let config = read("concurrency = 3\ncommit.every = 9\nkafka.linger.ms = 1", &variables).unwrap();

    assert_eq!((config.group.as_str(), config.concurrency, config.commit.every), ("other", 3, 5));
    assert_eq!(config.topics, ["a", "^b{1,2}"]);
    assert_eq!(config.dead_letters.path, Path::new("pawl-data/other"));
    assert!(config.dead_letters.single_worker);
    assert_eq!(config.kafka.get("linger.ms"), Some("7"));
    assert_eq!(config.kafka.get("sasl.password"), Some(&*format!("{SECRET} ")));
}

#[test]
fn mistakes_in_the_environment_name_their_variable() {
    assert_refused(read("", &[("PAWL_CONCURRENCY", "many")]), "PAWL_CONCURRENCY: bad value");
    assert_refused(read("", &[("PAWL_HTTP__TOKEN_FILE", SECRET)]), "PAWL_HTTP__TOKEN_FILE: bad value");
    assert_refused(
        read("", &[("PAWL_HTTP__TOKEN", "a"), ("PAWL_HTTP__TOKEN_FILE", "b")]),
        "set the same thing",
    );
    assert_refused(read("", &[("PAWL_KAFKA__ENABLE_AUTO_COMMIT", "true")]), "must be removed");
}

#[test]
fn secrets_stay_out_of_errors() {
    for (extra, advice) in [
        ("[kafka]\nsasl.password = SECRET", "line 5: this is not TOML"),
        ("[kafka]\nsasl.password = \"SECRET", "line 5: this is not TOML"),
        ("[kafka]\nsasl.password = \"SECRET\\q\"", "single quotes"),
        ("[kafka]\nsasl.password = \"SECRET\\u0000\"", "NUL"),
        ("[kafka]\nsasl.pasword = \"SECRET\"", "did you mean `sasl.password`?"),
        ("[kafka]\nsasl.jaas.config = \"password=SECRET;\"", "JAAS"),
        ("[kafka]\nssl.truststore.password = \"SECRET\"", "ssl.truststore.password"),
        ("notify.url = \"ftp://SECRET\"", "`notify.url` must be"),
        ("http.token = \"SECRET and more\"", "`http.token` must be"),
        ("http.listen = \"SECRET\"", "`http.listen`"),
        ("http = \"SECRET\"", "unknown setting `http`"),
    ] {
        assert_refused(read(&extra.replace("SECRET", SECRET), &[]), advice);
    }
}

#[test]
fn secrets_stay_out_of_debug_output() {
    let extra = "notify.url = \"https://a/SECRET\"\nhttp.token = \"SECRET\"\nmine.key = \"SECRET\"\n\
                 [kafka]\nsasl.password = \"SECRET\"\nsasl.oauthbearer.config = \"SECRET\"\nclient.id = \"shown\"";
    let mut sources = sources(format!("{REQUIRED}{extra}").replace("SECRET", SECRET)).unwrap();
    let mut shown = format!("{sources:?} {:?}", sources.clone().take_section("mine").unwrap());
    sources.take_section("mine").unwrap();
    let config = sources.config().unwrap();
    shown +=
        &format!("{config:?} {:?}", config.connection().with("sasl.pwd", SECRET).with("ssl_key", SECRET));

    assert!(shown.contains("shown") && !shown.contains(SECRET), "{shown}");
}

#[test]
fn a_program_reads_its_own_section_from_the_same_places() {
    let file = format!("{REQUIRED}[forward.headers]\nX-Tenant = 7\nX_Raw = \"a\"\nAuthorization = \"old\"");
    let variables =
        [("PAWL_FORWARD__HEADERS__AUTHORIZATION", "new"), ("PAWL_FORWARD__HEADERS__X_API_KEY", "k")];
    let mut sources = sources(file).unwrap().with_variables(variables);
    assert_refused(sources.clone().config(), "unknown setting `forward.headers.x-tenant`");

    let headers = sources.take_section("forward.headers").unwrap();
    let pairs: Vec<_> = headers.iter().map(|(name, value)| (name, value.expose())).collect();
    assert_eq!(pairs, [("x-tenant", "7"), ("x_raw", "a"), ("authorization", "new"), ("x-api-key", "k")]);
    assert_eq!(headers.get("X_API_KEY").unwrap().expose(), "k");
    sources.config().unwrap();
}

#[test]
fn a_connection_needs_only_brokers_but_notices_a_misspelt_section() {
    let connection = |rest: &str| sources(format!("brokers = \"a:1\"\n{rest}"))?.connection();
    let plain = connection("[kafka]\nclient.id = \"c\"\n[database]\nurl = \"x\"").unwrap();
    assert_eq!((plain.brokers(), plain.kafka().get("client.id")), ("a:1", Some("c")));
    assert_refused(connection("[kafak]\nsecurity.protocol = \"SSL\""), "go under [kafka]");
}

#[test]
fn every_group_gets_its_own_directory_inside_pawl_data() {
    let long = "é".repeat(400);
    let groups =
        ["..", ".", "../up", "/etc", "a/b", "a%2Fb", "a\\b", "a.b", &format!("{long}1"), &format!("{long}2")];
    let names = std::collections::BTreeSet::from_iter(groups.map(|group| {
        let path = read("", &[("PAWL_GROUP", group)]).unwrap().dead_letters.path;
        assert_eq!(path.parent(), Some(Path::new("pawl-data")), "{group}");
        path.file_name().unwrap().to_owned()
    }));
    assert_eq!(names.len(), groups.len());
    assert!(names.iter().all(|name| name.len() < 255));
}

#[test]
fn a_tenant_s_name_keeps_its_letter_case_dots_and_dashes() {
    let file = "[Tenants]\nFrom = \"Header:X-Tenant\"\nrate-limit = 5\n[TENANTS.Overrides.Acme]\nConcurrency = 2\n\
        [tenants.overrides.acme]\nconcurrency = 3\n[tenants.overrides.\"a.b-c\"]\nrate-limit = 4\n";
    let tenants = read(file, &[("PAWL_TENANTS__OVERRIDES__Acme__RATE_LIMIT", "9")]).unwrap().tenants;
    assert_eq!((tenants.from, tenants.rate_limit), (Some(Field::Header("X-Tenant".into())), Some(5.0)));
    let limits = tenants.overrides.iter().map(|(name, it)| (name.as_str(), it.concurrency, it.rate_limit));
    assert_eq!(
        Vec::from_iter(limits),
        [("Acme", Some(2), Some(9.0)), ("a.b-c", None, Some(4.0)), ("acme", Some(3), None)]
    );
}

#[test]
fn mistakes_about_tenants_are_refused_with_the_mend() {
    for (extra, advice) in [
        ("[tenants]\nfrom = \"tenant\"", "expected \"header:NAME\""),
        ("[tenants]\nfrom = \"json:customer.id\"", "json:/customer/id"),
        ("[tenants]\nconcurrency = 0", "`tenants.concurrency` is 0"),
        ("[tenants.overrides.acme]\nrate_limit = 0", "`tenants.overrides.acme.rate_limit` is 0"),
        ("[tenants.overrides.acme]\nrate = 5", "only `concurrency` and `rate_limit`"),
        ("[tenants.acme]\nconcurrency = 5", "[tenants.overrides.NAME]"),
        ("ordering = \"none\"\nlane_from = \"key\"", "`lane_from` has no effect"),
    ] {
        assert_refused(read(extra, &[]), advice);
    }
}
