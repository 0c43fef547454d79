//! Tells a broker's refusal of a batch from a failure that passes.

use rdkafka::error::RDKafkaErrorCode as Code;

/// Why a broker will not take a batch, however often it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    TooLarge {
        /// Whether the batch surely had only one record.
        alone: bool,
    },
    Codec,
    Otherwise,
}

impl Refused {
    /// Any answer of a broker counts as a refusal, unless it is known to pass.
    pub(super) fn of(code: Code, alone: bool) -> Option<Self> {
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Some(Self::TooLarge { alone }),
            // The second is how a service that keeps another format on disk may say it.
            Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat => Some(Self::Codec),
            // librdkafka's own codes are negative, and so is a broker's unexpected failure.
            _ if (code as i32) < 0 || passes(code) => None,
            _ => Some(Self::Otherwise),
        }
    }
}

fn passes(code: Code) -> bool {
    matches!(
        code,
        // The cluster is in trouble, or its leaders are moving.
        Code::BrokerNotAvailable
            | Code::CoordinatorLoadInProgress
            | Code::CoordinatorNotAvailable
            | Code::FencedLeaderEpoch
            | Code::InvalidMessage
            | Code::KafkaStorageError
            | Code::LeaderNotAvailable
            | Code::NetworkException
            | Code::NotCoordinator
            | Code::NotEnoughReplicas
            | Code::NotEnoughReplicasAfterAppend
            | Code::NotLeaderForPartition
            | Code::ReplicaNotAvailable
            | Code::RequestTimedOut
            | Code::ThrottlingQuotaExceeded
            | Code::UnknownLeaderEpoch
            // The producer starts again under a new id.
            | Code::DuplicateSequenceNumber
            | Code::InvalidProducerEpoch
            | Code::InvalidProducerIdMapping
            | Code::OutOfOrderSequenceNumber
            | Code::ProducerFenced
            | Code::UnknownProducerId
    )
}
