//! What a handler does with a record, apart from sleeping.

use std::hint::black_box;

use serde::{Deserialize, Serialize};

use super::{HEADER_BYTES, number};

/// What follows the header in a value for [`Work::Json`].
pub const ORDER: &str = concat!(
    r#"{"id":48151623,"customer":"c-7f3a9d21","email":"ada@example.com","currency":"EUR","total":129.95,"#,
    r#""paid":true,"placed_at":1767225600000,"items":[{"sku":"A-10421","count":2},{"sku":"B-7730","count":1}]}"#,
);
const _: () = assert!(ORDER.len() == 200);

#[derive(Deserialize)]
#[expect(dead_code, reason = "only the cost of decoding matters")]
struct Order {
    id: u64,
    customer: String,
    email: String,
    currency: String,
    total: f64,
    paid: bool,
    placed_at: u64,
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "only the cost of decoding matters")]
struct Item {
    sku: String,
    count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    #[default]
    Empty,
    /// Decodes [`ORDER`] into a struct.
    Json,
    /// Yields once.
    Await,
    /// Skips 19 records in 20, and yields for the other.
    Filter,
}

impl Work {
    pub async fn perform(self, value: &[u8]) {
        self.compute(value);
        if self == Self::Await || (self == Self::Filter && number(value).is_multiple_of(20)) {
            tokio::task::yield_now().await;
        }
    }

    /// The part that needs no runtime, which is all that a bare loop does.
    pub fn compute(self, value: &[u8]) {
        if self == Self::Json {
            black_box(
                serde_json::from_slice::<Order>(&value[HEADER_BYTES..]).expect("the value is an order"),
            );
        }
    }
}
