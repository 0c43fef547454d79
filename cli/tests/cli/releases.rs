//! A fleet is upgraded one worker at a time, so a command meets workers that are older or newer than itself.

use pawl::ops::{DeadLetter, Discard, Filter, Query, Replay, Request, Response, Tune};
use serde_json::{Value, json};

use crate::forwarder::Endpoint;
use crate::support::{Outcome, command, words};

const ID: &str = "orders:0:7:0123456789abcdef";

/// Each kind of answer, with only the fields that say what it is about.
fn barest_answers() -> [Value; 8] {
    let entry = json!({"id": ID, "topic": "orders", "partition": 0, "offset": 7});
    let partition = json!({"topic": "orders", "partition": 0, "oldest": {"offset": 7}});
    [
        json!({"status": {}}),
        json!({"status": {"counts": {}, "dead_letters": {}, "partitions": [partition]}}),
        json!({"parked": entry}),
        json!({"entries": {}}),
        json!({"found": {"entries": [entry]}}),
        json!({"stats": {"groups": [{}]}}),
        json!({"changes": {"items": [{"id": ID}]}}),
        json!({"error": {"message": "no"}}),
    ]
}

fn exported_letter() -> Value {
    serde_json::from_str(include_str!("../../samples/export-1.jsonl").lines().next().unwrap()).unwrap()
}

/// What is understood of an answer, as JSON again.
#[track_caller]
fn read(answer: &Value) -> Value {
    let read = serde_json::from_str::<Response>(&answer.to_string());
    json!(read.unwrap_or_else(|error| panic!("{answer}: {error}")))
}

fn add_a_field_to_every_object(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(add_a_field_to_every_object);
            fields.insert("later".into(), json!({"a": [1]}));
        }
        Value::Array(items) => items.iter_mut().for_each(add_a_field_to_every_object),
        _ => {}
    }
}

#[test]
fn a_field_that_an_answer_lacks_reads_as_nothing() {
    let answers = barest_answers().map(|answer| read(&answer));
    assert_eq!(answers[0]["status"]["counts"]["received"], 0);
    assert_eq!(answers[1]["status"]["partitions"][0]["state"], "unknown");
    assert_eq!(answers[6]["changes"]["items"][0]["outcome"], "unknown");
}

#[test]
fn a_field_of_a_later_release_is_passed_over() {
    let mut letter = exported_letter();
    letter["correction"] = json!({"value": "mended"});
    for answer in barest_answers().into_iter().chain([json!({"letters": {"items": [letter]}})]) {
        let mut later = answer.clone();
        add_a_field_to_every_object(&mut later);
        assert_eq!(read(&later), read(&answer));
    }
}

#[test]
fn a_state_or_an_outcome_of_a_later_release_is_never_taken_for_a_known_one() {
    let answers = barest_answers();
    for (answer, object, field, expected) in [
        (&answers[1], "/status/partitions/0", "state", "unknown"),
        (&answers[2], "/parked", "state", "unknown"),
        (&answers[6], "/changes/items/0", "outcome", "unknown"),
        (&answers[7], "/error", "kind", "internal"),
    ] {
        let mut answer = answer.clone();
        answer.pointer_mut(object).unwrap()[field] = json!("later");
        assert_eq!(read(&answer).pointer(object).unwrap()[field], expected);
    }
    let mut letter = exported_letter();
    letter["state"] = json!("later");
    assert!(DeadLetter::from_json(letter.to_string().as_bytes()).is_err());
}

#[test]
fn a_command_does_not_call_an_unknown_outcome_a_success() {
    let worker = Endpoint::start(|post| {
        axum::Json(match serde_json::from_slice(&post.body).unwrap() {
            Request::Status => json!({"status": {}}),
            Request::Find { .. } => json!({"found": {}}),
            Request::Discard(Discard { dry_run: true, .. }) => {
                json!({"changes": {"items": [{"id": ID, "outcome": "discarded"}]}})
            }
            _ => json!({"changes": {"items": [{"id": ID, "outcome": "later"}]}}),
        })
    });
    for verb in ["replay", "discard"] {
        let line = format!("dlq {verb} --all --yes --worker {}", worker.address);
        Outcome::of(command(&words(&line)).env("PAWL_HTTP__TOKEN", "any"), b"").fails(1, "use the worker's");
    }
}

/// A worker refuses a field that it does not know, so a new one must be left out unless it is used.
#[test]
fn a_plain_request_has_only_the_fields_of_the_first_release() {
    let fields = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned()).join(" ");
    for (request, expected) in [
        (Request::Tune(Tune::default()), "concurrency op"),
        (Request::List(Query::default()), "cursor filter limit op"),
        (Request::Replay(Replay::default()), "after correction cursor dry_run filter op rate"),
        (Request::Discard(Discard::default()), "cursor dry_run filter op"),
    ] {
        assert_eq!(fields(&json!(request)), expected);
    }
    assert_eq!(fields(&json!(Filter::all())), "all error ids key kind partition since state topic until");
}
