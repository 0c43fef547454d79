//! Fetches the text of a schema, and of those that it refers to.

use std::time::Duration;

use reqwest::{Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Problem;
use super::frame::SchemaId;
use crate::config::RegistrySettings;
use crate::web::{http_cause, http_client, read_body};
use crate::{Error, ErrorKind};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For a schema with all that it refers to. Confluent Cloud allows 1 MB for each.
const MAX_SCHEMA_BYTES: usize = 8 << 20;
const MAX_REFERENCES: usize = 256;

pub(super) struct Client {
    http: reqwest::Client,
    base: Url,
    settings: RegistrySettings,
}

/// A schema as the registry has it.
pub(super) struct Source {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub(super) format: String,
    /// Each by the name that refers to it, and after all that it refers to. The schema itself is the last.
    pub(super) files: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Answer {
    schema: String,
    #[serde(rename = "schemaType")]
    format: Option<String>,
    references: Option<Vec<Reference>>,
    id: Option<u32>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Client {
    pub(super) fn new(settings: &RegistrySettings) -> Result<Self, Error> {
        settings.validate()?;
        let url = settings.url.as_ref().ok_or_else(|| {
            Error::config("`registry.url` is not set; write url = \"https://...\" under [registry], or set PAWL_REGISTRY__URL")
        })?;
        let base = Url::parse(url.expose())
            .map_err(|why| Error::config(format!("`registry.url` is not a URL: {why}")))?;
        // Fetches are rare, and a connection that was kept may have died meanwhile.
        let http =
            http_client(&base).pool_max_idle_per_host(0).timeout(CALL_TIMEOUT).build().map_err(|error| {
                Error::new(
                    ErrorKind::Internal,
                    format!("cannot set up the registry's client: {}", http_cause(error)),
                )
            })?;
        Ok(Self { http, base, settings: settings.clone() })
    }

    pub(super) async fn check(&self) -> Result<(), Problem> {
        match self.call(&["subjects"]).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(refusal(status)),
        }
    }

    pub(super) async fn source(&self, id: SchemaId) -> Result<Source, Problem> {
        let route = if matches!(id, SchemaId::Guid(_)) { "guids" } else { "ids" };
        let root = self.answer(&["schemas", route, &id.to_string()], &format!("schema {id}")).await?;
        let format = root.format.clone().unwrap_or_else(|| "AVRO".into());
        // A JSON value is read without its schema.
        let root = if format == "JSON" { Answer { references: None, ..root } } else { root };
        let (mut files, mut seen, mut bytes) = (Vec::new(), Vec::new(), root.schema.len());
        let mut unfinished = vec![("schema.proto".to_owned(), root)];
        while let Some((_, answer)) = unfinished.last_mut() {
            let Some(reference) = answer.references.get_or_insert_default().pop() else {
                files.extend(unfinished.pop().map(|(name, answer)| (name, answer.schema)));
                continue;
            };
            if seen.contains(&reference.name) {
                continue;
            }
            let Reference { name, subject, version } = reference;
            let what = format!("version {version} of {subject:.200}, to which the schema {id} refers");
            let answer =
                self.answer(&["subjects", &subject, "versions", &version.to_string()], &what).await?;
            bytes += answer.schema.len();
            seen.push(name.clone());
            unfinished.push((name, answer));
            if seen.len() > MAX_REFERENCES || bytes > MAX_SCHEMA_BYTES {
                return Err(Problem::NoSchema(format!(
                    "the schema {id} has over {MAX_REFERENCES} references, or over {} MiB with them; make it smaller",
                    MAX_SCHEMA_BYTES >> 20
                )));
            }
        }
        Ok(Source { format, files })
    }

    /// The id of a subject's latest schema.
    pub(super) async fn latest(&self, subject: &str) -> Result<u32, Problem> {
        let answer =
            self.answer(&["subjects", subject, "versions", "latest"], &format!("subject {subject}")).await?;
        answer.id.ok_or_else(not_a_registry)
    }

    /// `what` follows "the registry has no".
    async fn answer(&self, path: &[&str], what: &str) -> Result<Answer, Problem> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }
        let response = self.call(path).await?;
        let status = response.status();
        if status.is_success() {
            return json_of(response).await;
        }
        let code = json_of(response).await.map_or(0, |Refusal { error_code }| error_code);
        if status != StatusCode::NOT_FOUND {
            return Err(refusal(status));
        }
        // A plain 404 may come from a proxy, or from a wrong URL. But an older registry has no route for GUIDs.
        let is_unknown = code / 100 == 404 || (path[1] == "guids" && self.check().await.is_ok());
        Err(if is_unknown {
            Problem::NoSchema(format!("the registry has no {what}"))
        } else {
            refusal(status)
        })
    }

    async fn call(&self, path: &[&str]) -> Result<Response, Problem> {
        let mut url = self.base.clone();
        url.path_segments_mut().map_err(|()| not_a_registry())?.pop_if_empty().extend(path);
        // Old records outlive the soft deletion of the versions that their schemas refer to.
        if matches!(path, ["subjects", _, "versions", version] if *version != "latest") {
            url.set_query(Some("deleted=true"));
        }
        let request = match &self.settings {
            RegistrySettings { token: Some(token), .. } => self.http.get(url).bearer_auth(token.expose()),
            RegistrySettings { username: Some(name), password: Some(password), .. } => {
                self.http.get(url).basic_auth(name.expose(), Some(password.expose()))
            }
            _ => self.http.get(url),
        };
        request.send().await.map_err(|error| unreachable(&http_cause(error)))
    }
}

async fn json_of<T: DeserializeOwned>(response: Response) -> Result<T, Problem> {
    let body = read_body(response, MAX_SCHEMA_BYTES).await.map_err(|cause| unreachable(&cause))?;
    serde_json::from_slice(&body).map_err(|_| not_a_registry())
}

fn refusal(status: StatusCode) -> Problem {
    let mend = match status.as_u16() {
        401 | 403 => {
            "; check `username` and `password`, or `token`, under [registry], and that they may read schemas"
        }
        300..429 => "; check `registry.url`",
        _ => "",
    };
    Problem::Outage(format!("the schema registry answered {}{mend}", status.as_u16()))
}

fn unreachable(cause: &str) -> Problem {
    Problem::Outage(format!("the schema registry is unreachable: {cause}"))
}

fn not_a_registry() -> Problem {
    Problem::Outage("what answers at `registry.url` is no schema registry; correct that setting".into())
}
