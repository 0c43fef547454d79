//! The listeners, users and ACLs of a [secure](Cluster::secure) cluster.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};
use serde_json::json;

use super::{Cluster, Connection, text};
use crate::wait_for;

/// Who the settings of [`Listener::Scram`] and [`Listener::MutualTls`] log in as.
pub const USER: &str = "pawl";
/// The SCRAM password of [`USER`].
pub const PASSWORD: &str = "pawl-secret";

/// A way to log in. All of them use TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listener {
    /// SCRAM-SHA-512; SCRAM-SHA-256 works too.
    Scram,
    /// A client certificate.
    MutualTls,
    /// An [`unsecured_token`] that the client supplies. A connection must log in again every 3 seconds.
    OAuth,
}

/// What an ACL is about, by its exact name.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
}

/// What an ACL allows, with its number in the protocol.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

impl Cluster {
    /// The addresses of a secured listener, joined by commas.
    pub fn bootstrap_of(&self, listener: Listener) -> String {
        let name = match listener {
            Listener::Scram => "SCRAM",
            Listener::MutualTls => "MTLS",
            Listener::OAuth => "OAUTH",
        };
        self.addresses.get(name).expect("only a secure cluster has secured listeners").join(",")
    }

    /// librdkafka's settings for a secured listener, all but [its addresses](Self::bootstrap_of).
    pub fn client_settings(&self, listener: Listener) -> BTreeMap<String, String> {
        let [authority, certificate, key] = ["ca.pem", "client.pem", "client.key"]
            .map(|name| self.directory().join(name).display().to_string());
        let login: &[(&str, &str)] = match listener {
            Listener::Scram => &[
                ("security.protocol", "SASL_SSL"),
                ("sasl.mechanism", "SCRAM-SHA-512"),
                ("sasl.username", USER),
                ("sasl.password", PASSWORD),
            ],
            Listener::MutualTls => &[
                ("security.protocol", "SSL"),
                ("ssl.certificate.location", &certificate),
                ("ssl.key.location", &key),
            ],
            Listener::OAuth => &[("security.protocol", "SASL_SSL"), ("sasl.mechanism", "OAUTHBEARER")],
        };
        let trust = [("ssl.ca.location", authority.as_str())];
        login.iter().chain(&trust).map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Allows a user these operations, and waits until every node knows it.
    pub fn grant(&self, user: &str, resource: Resource<'_>, operations: &[Operation]) {
        const LITERAL: i8 = 3;
        const ALLOW: i8 = 3;
        let principal = format!("User:{user}");
        let (resource_type, name) = match resource {
            Resource::Topic(name) => (2, name),
            Resource::Group(name) => (3, name),
            Resource::Cluster => (4, "kafka-cluster"),
        };
        let mut nodes: Vec<_> = self.nodes().iter().map(|node| Connection::open(node).unwrap()).collect();

        for &operation in operations {
            let acl = AclCreation::default()
                .with_principal(text(&principal))
                .with_host(text("*"))
                .with_resource_type(resource_type)
                .with_resource_name(text(name))
                .with_resource_pattern_type(LITERAL)
                .with_operation(operation as i8)
                .with_permission_type(ALLOW);
            let created = nodes[0].call(3, &CreateAclsRequest::default().with_creations(vec![acl])).unwrap();
            assert_eq!(created.results[0].error_code, 0, "{created:?}");

            let same_acl = DescribeAclsRequest::default()
                .with_principal_filter(Some(text(&principal)))
                .with_host_filter(None)
                .with_resource_type_filter(resource_type)
                .with_resource_name_filter(Some(text(name)))
                .with_pattern_type_filter(LITERAL)
                .with_operation(operation as i8)
                .with_permission_type(ALLOW);
            for node in &mut nodes {
                wait_for("an ACL to arrive", || node.call(3, &same_acl).unwrap().resources.pop());
            }
        }
    }
}

/// An unsigned JWT for any user, which [`Listener::OAuth`] accepts until it expires.
pub fn unsecured_token(user: &str, expires: SystemTime) -> String {
    let expires = expires.duration_since(UNIX_EPOCH).expect("the time is after 1970").as_secs_f64();
    let [header, claims] = [json!({ "alg": "none" }), json!({ "sub": user, "exp": expires })]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{claims}.")
}
