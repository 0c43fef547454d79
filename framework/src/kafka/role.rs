use crate::properties;

/// What a client is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Consumer,
    Producer,
    Admin,
    /// Reads or writes dead letters.
    Copy,
}

impl Role {
    /// librdkafka warns of every property that is meant for another kind of client. The clients that Pawl opens
    /// for its own ends take only what says how to reach the brokers.
    pub(super) fn takes(self, property: &str) -> bool {
        match self {
            Self::Consumer => !properties::is_for_producers(property),
            Self::Producer => !properties::is_for_consumers(property),
            Self::Admin | Self::Copy => properties::is_for_connections(property),
        }
    }
}
