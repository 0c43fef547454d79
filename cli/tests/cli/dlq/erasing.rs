//! `pawl dlq erase`

use pawl_tests::any_file_holds;
use serde_json::json;

use super::parked;
use crate::service::{Service, column, produce};
use crate::support::Kafka;

/// The value is the error too, which is stored apart from it.
const LINES: &str =
    "ada@example.com=bad card of Lovelace\nada@example.com=held Analytical\nbo=bad other\nbo=behind";

fn traces(service: &Service) -> [bool; 3] {
    ["ada@example.com", "Lovelace", "Analytical"]
        .map(|text| any_file_holds(&service.config.dead_letters.path, text.as_bytes()))
}

#[test]
fn an_erased_record_is_in_no_file_of_a_running_or_a_stopped_store() {
    for stops in [false, true] {
        let (_kafka, mut service) = parked(LINES, 4);
        service.wait_until("the commit", |status| status.partitions[0].committed == Some(4));
        if stops {
            service.stop();
        }
        service.pawl("dlq erase --key ada@example.com --dry-run").ok();
        assert_eq!(traces(&service), [true; 3]);

        let outcome = service.pawl("dlq erase --key ada@example.com --yes");
        assert!(outcome.stderr.contains("No file of the store holds"), "{outcome:?}");
        assert_eq!(outcome.ok(), "Removed 2 dead letters.\n");
        assert_eq!(traces(&service), [false; 3]);
        if !stops {
            service.stop();
            assert_eq!(traces(&service), [false; 3]);
        }

        service.till.mend();
        service.pawl("dlq replay --all").ok();
        service.launch();
        pawl_tests::wait_for("the others", || {
            (service.till.succeeded() == ["bad other", "behind"]).then_some(())
        });
    }
}

#[test]
fn a_discard_leaves_the_bytes_and_a_later_erasure_removes_them() {
    let (_kafka, service) = parked(LINES, 4);
    let id = service.id(0);
    service.pawl("dlq discard --key ada@example.com --yes").ok();
    assert_eq!(traces(&service), [true; 3]);
    assert_eq!(service.pawl(&format!("dlq erase {id} --yes")).ok(), "No dead letters match.\n");
    assert_eq!(traces(&service), [false; 3]);
}

#[test]
fn an_erasure_states_the_time_for_the_copy_and_needs_its_worker() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a=bad one\nb=bad two");
    let mut service = Service::start(&kafka, |config| config.dead_letters_topic("billing.pawl"));
    service.wait_until("the commit", |status| status.partitions.iter().any(|it| it.committed == Some(2)));
    let outcome = service.pawl("dlq erase --key a --yes");
    assert!(outcome.code == Some(0) && outcome.stderr.contains("topic copy within 62m"), "{outcome:?}");

    service.stop();
    service.pawl("dlq erase --key b --yes").fails(2, "while its worker runs");
    assert_eq!(column(&service.pawl("dlq list --json").json(), "key"), json!(["b"]));
}

#[test]
fn an_erasure_with_no_condition_is_refused() {
    let (_kafka, service) = parked("a=bad", 1);
    for line in ["dlq erase --yes", "dlq erase --yes --key-prefix="] {
        service.pawl(line).fails(2, "say which dead letters to erase");
    }
}
