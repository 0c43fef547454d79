//! Keeps the top-level modules free of import cycles, and the engine free of I/O.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// A module imports only from those before it.
const LAYERS: [&str; 20] = [
    "model",
    "status",
    "runtime",
    "web",
    "properties",
    "config",
    "engine",
    "kafka",
    "dead_letters",
    "handler",
    "registry",
    "batch",
    "middleware",
    "telemetry",
    "pool",
    "driver",
    "handle",
    "ops",
    "worker",
    "testing",
];
const ONLY_FOR_TESTS: [&str; 3] = ["fuzzing", "layers", "simulation"];

#[test]
fn a_module_imports_only_from_those_before_it() {
    let root = code_of(&source().join("lib.rs"));
    let mut faults = Vec::new();
    for (layer, module) in LAYERS.iter().enumerate() {
        for file in files_of(module) {
            for name in names_after("crate", &code_of(&file)) {
                let home = home_of(&name, &root);
                if !LAYERS[..=layer].contains(&home) {
                    faults.push(format!("{} imports {name}, of {home}", file.display()));
                }
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn every_module_has_a_layer() {
    for entry in fs::read_dir(source()).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        assert!(module == "lib" || LAYERS.contains(&module) || ONLY_FOR_TESTS.contains(&module), "{module}");
    }
}

#[test]
fn the_engine_has_no_clock_thread_or_client() {
    let impure = Regex::new(
        r"\b(tokio|rdkafka|sled|thread|fs|runtime)::|(Instant|SystemTime|Timestamp)::now|\.elapsed\(",
    )
    .unwrap();
    let files = files_of("engine");
    assert!(!files.is_empty());
    for file in files {
        assert_eq!(impure.find(&code_of(&file)).map(|found| found.as_str()), None, "{}", file.display());
    }
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Without the files of tests.
fn files_of(module: &str) -> Vec<PathBuf> {
    let mut unvisited = vec![source().join(module), source().join(format!("{module}.rs"))];
    let mut files = Vec::new();
    while let Some(path) = unvisited.pop() {
        if path.file_stem().is_some_and(|name| name == "tests") {
            continue;
        }
        if path.is_dir() {
            unvisited.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") && path.exists() {
            files.push(path);
        }
    }
    files
}

/// Without comments, and without the tests at its end.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

/// The first name in each path that follows `prefix::`, in braces too.
fn names_after(prefix: &str, code: &str) -> Vec<String> {
    let paths = Regex::new(&format!(r"\b{prefix}::(?:\{{([^;]*)\}}|(\w+))")).unwrap();
    let lists = paths.captures_iter(code).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
    let names = lists.flat_map(|list| list.split(',')).map(|path| path.split("::").next().unwrap().trim());
    names.filter(|name| !name.is_empty()).map(String::from).collect()
}

/// The top-level module that a name of the crate's root is, or comes from.
fn home_of(name: &str, root: &str) -> &'static str {
    let exports = |module: &&str| {
        let export = Regex::new(&format!(r"use self::{module}::[^;]*\b{name}\b")).unwrap();
        export.is_match(root)
    };
    let mut modules = LAYERS.into_iter().chain(ONLY_FOR_TESTS);
    let home = modules.clone().find(|module| *module == name).or_else(|| modules.find(exports));
    home.unwrap_or_else(|| panic!("the crate's root has no {name}"))
}
