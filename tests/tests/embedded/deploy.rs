//! The files of `deploy/` give a worker its sources, and settings that it accepts.

use std::fs;
use std::path::Path;
use std::process::Command;

use pawl::Config;
use pawl::config::Sources;

#[test]
fn the_systemd_unit_and_its_settings_make_a_worker_with_a_lasting_store() {
    let sources = Sources::file(Path::new(DEPLOY).join("worker.toml")).unwrap();
    let config = config_of(sources, &["pawl@.service"]);
    assert_eq!(config.dead_letters.path, Path::new("%S/pawl/%i"));
}

#[test]
fn each_manifest_makes_a_worker_whose_dead_letters_outlive_its_pod() {
    for (manifest, has_volume) in
        [("kubernetes/statefulset.yaml", true), ("kubernetes/deployment.yaml", false)]
    {
        let config = config_of(Sources::default(), &["Dockerfile", manifest]);
        assert_eq!(read(manifest).contains("volumeClaimTemplates"), has_volume);
        assert_eq!(config.dead_letters.topic.is_none(), has_volume);
        assert!(config.dead_letters.path.starts_with("/var/lib/pawl"));
        assert!(read(manifest).contains(&format!("containerPort: {}", config.http.listen.unwrap().port())));
    }
}

/// The tests are built from the files that Git tracks, so an image that gets them all builds too.
#[test]
fn the_image_is_built_from_every_tracked_file_and_from_no_build_output() {
    let listed =
        Command::new("git").args(["ls-files", "-z"]).current_dir(Path::new(DEPLOY).join("..")).output();
    let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
    let tracked = Vec::from_iter(listed.split_terminator('\0'));
    assert!(tracked.contains(&"cli/src/main.rs"));
    assert_eq!(Vec::from_iter(tracked.into_iter().filter(|file| is_kept_from_the_image(file))), [""; 0]);
    for file in ["target/debug/pawl", "fuzz/target/debug/record", "examples/pawl-data/billing/seal"] {
        assert!(is_kept_from_the_image(file), "{file}");
    }
}

/// That is the systemd of Ubuntu 22.04. `%d` came with 251.
#[test]
fn the_unit_has_only_specifiers_that_systemd_249_knows() {
    let unit = read("pawl@.service");
    let settings: String = unit.lines().filter(|line| !line.starts_with('#')).collect();
    for rest in settings.split('%').skip(1) {
        assert!(rest.starts_with(['i', 'S']), "%{rest:.20}");
    }
}

/// Docker's rule, for the two forms in use: a path from the root, and `**/` before a name.
fn is_kept_from_the_image(file: &str) -> bool {
    read("Dockerfile.dockerignore").lines().filter(|line| !line.starts_with('#')).any(|pattern| {
        let anywhere = pattern.strip_prefix("**/");
        assert!(!anywhere.unwrap_or(pattern).contains(['*', '?', '[', '!']), "cannot read {pattern}");
        match anywhere {
            Some(name) => Path::new(file).ancestors().any(|path| path.ends_with(name)),
            None => Path::new(file).starts_with(pattern.trim_start_matches('/')),
        }
    })
}

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// The settings that `pawl forward` gets from the variables in these files. Each variable must have an effect.
fn config_of(sources: Sources, files: &[&str]) -> Config {
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "open-sesame\n").unwrap();
    let variable = |line: &str| {
        let words = line[line.find("PAWL_")?..].split([' ', '=', ',', '"', '}']);
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let value = if words[0].ends_with("_FILE") { token.path().to_str()? } else { words.last()? };
        Some((words[0].to_owned(), value.to_owned()))
    };
    let text: String = files.iter().map(|file| read(file)).collect();
    let mut sources = sources.with_variables(text.lines().filter_map(variable));
    assert!(sources.take_section("forward.headers").unwrap().get("content-type").is_some());
    assert!(sources.take_section("forward").unwrap().get("url").is_some());

    // An unknown variable only warns.
    let log = tempfile::NamedTempFile::new().unwrap();
    let logs = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let config = tracing::subscriber::with_default(logs, || sources.config()).unwrap();
    assert_eq!(fs::read_to_string(&log).unwrap(), "");
    assert!(config.http.listen.is_some() && config.http.token.is_some());
    config
}

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(DEPLOY).join(file)).unwrap()
}
