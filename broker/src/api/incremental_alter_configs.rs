use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::describe_configs::TOPIC;
use super::prelude::*;
use crate::settings::Settings;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Serve for IncrementalAlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const LAYOUT: Field =
        Struct(&[Array(&Struct(&[Fixed(1), Name, Array(&Struct(&[Name, Fixed(1), Text]))])), Fixed(1)]);
    type Reply = IncrementalAlterConfigsResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        let results = self.resources.into_iter().map(|resource| {
            let altered = cx.attempt(|| {
                if resource.resource_type != TOPIC {
                    return Err(Error::refused(
                        ErrorCode::InvalidRequest,
                        "only the settings of topics can be changed",
                    ));
                }
                if !repeated(resource.configs.iter().map(|change| &change.name)).is_empty() {
                    return Err(Error::refused(
                        ErrorCode::InvalidRequest,
                        "the request changes a setting twice",
                    ));
                }
                let mut store = cx.node.store.lock();
                let current = store.topic(&resource.resource_name)?.settings.clone();
                for change in &resource.configs {
                    cx.node.config.policy.check_topic_setting(&change.name, change.value.as_deref())?;
                }
                let settings = resource.configs.iter().try_fold(current, alter)?;
                if self.validate_only {
                    Ok(())
                } else {
                    store.configure_topic(&resource.resource_name, settings)
                }
            });
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(altered.code())
                .with_error_message(altered.message())
        });
        IncrementalAlterConfigsResponse::default().with_responses(results.collect())
    }
}

fn alter(settings: Settings, change: &AlterableConfig) -> Result<Settings> {
    let items = |list: &str| list.split(',').map(|item| item.trim().to_owned()).collect::<Vec<_>>();
    let mut list = items(settings.get(&change.name));
    let mut overrides = settings.overrides;
    match (change.config_operation, change.value.as_deref().map(items)) {
        (DELETE, _) => {
            overrides.remove(change.name.as_str());
            return overrides.try_into();
        }
        (SET, Some(given)) => list = given,
        (APPEND, Some(given)) => list = distinct([list, given].concat(), Clone::clone).collect(),
        (SUBTRACT, Some(given)) => list.retain(|item| !given.contains(item)),
        _ => {
            return Err(Error::refused(
                ErrorCode::InvalidRequest,
                "a change needs a known operation and a value",
            ));
        }
    }
    overrides.insert(change.name.to_string(), list.join(","));
    overrides.try_into()
}
