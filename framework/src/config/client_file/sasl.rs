//! The file's login: Java's JAAS line and its handler classes, or librdkafka's properties for OIDC.

use regex_lite::Regex;

use super::{Property, Translation};
use crate::config::login::WAYS;
use crate::properties;

const MECHANISM: &str = "kafka.sasl.mechanism";
/// What these Java classes do, Pawl does from the other properties.
const KNOWN_HANDLERS: [&str; 3] =
    ["IAMClientCallbackHandler", "IAMOAuthBearerLoginCallbackHandler", "OAuthBearerLoginCallbackHandler"];

impl Translation<'_> {
    pub(super) fn take_sasl(&mut self) {
        // A login in Pawl's own settings takes the place of all of this one.
        if WAYS.iter().any(|way| (self.is_settled)(way)) {
            return self.pass_over(|name| name.starts_with("sasl."));
        }
        let handlers = ["sasl.client.callback.handler.class", "sasl.login.callback.handler.class"]
            .map(|name| self.take(name));
        let (mechanism, jaas) = (self.take("sasl.mechanism"), self.take("sasl.jaas.config"));
        let mut is_iam = mechanism.as_ref().is_some_and(|it| it.value.eq_ignore_ascii_case("AWS_MSK_IAM"));
        for handler in handlers.iter().flatten() {
            is_iam |= class_name(&handler.value).starts_with("IAM");
            if !KNOWN_HANDLERS.contains(&class_name(&handler.value)) {
                let why = "names a Java class; have `token_command` or `token_file` under [login] give its token instead";
                self.refuse(handler, MECHANISM, why);
            }
        }
        match &mechanism {
            Some(mechanism) if is_iam => self.set(mechanism, "login.aws_msk_region", "auto"),
            Some(mechanism)
                if mechanism.value.eq_ignore_ascii_case("GSSAPI") && !properties::has_gssapi() =>
            {
                self.refuse(
                    mechanism,
                    MECHANISM,
                    "is Kerberos, which is not built in; ask for SCRAM, mutual TLS or OAuth",
                )
            }
            Some(mechanism) => self.set_property(mechanism, "sasl.mechanism", &mechanism.value),
            None => {}
        }
        if let Some(jaas) = jaas {
            self.take_jaas(&jaas);
        }
        self.take_oidc();
        self.pass_over(|name| {
            name.starts_with("sasl.login.")
                || (name.starts_with("sasl.kerberos.") && !properties::has_gssapi())
        });
    }

    fn take_jaas(&mut self, jaas: &Property) {
        let module = class_name(jaas.value.split_whitespace().next().unwrap_or_default());
        let options = options_of(&jaas.value);
        let has_password = options.iter().any(|(name, _)| name == "password");
        match module {
            "PlainLoginModule" | "ScramLoginModule" if !has_password => {
                let why = "has no password; if it goes on over several lines, end each but the last with a backslash";
                return self.refuse(jaas, "kafka.sasl.password", why);
            }
            "PlainLoginModule" | "ScramLoginModule" | "OAuthBearerLoginModule" | "IAMLoginModule" => {}
            _ => {
                let why = "names a login module that only Java has; use PLAIN or SCRAM, or give a token under [login]";
                return self.refuse(jaas, MECHANISM, why);
            }
        }
        for (name, value) in &options {
            match name.as_str() {
                "username" | "password" => self.set(jaas, &format!("kafka.sasl.{name}"), value),
                "clientId" => self.set(jaas, "login.oidc_client_id", value),
                "clientSecret" => self.set(jaas, "login.oidc_client_secret", value),
                "scope" => self.set(jaas, "login.oidc_scope", value),
                "awsProfileName" => {
                    self.refuse(jaas, MECHANISM, "names an AWS profile; remove that, and set AWS_PROFILE")
                }
                "awsRoleArn" => self.refuse(
                    jaas,
                    MECHANISM,
                    "names an AWS role; remove that, and set AWS_PROFILE to a profile with its role_arn",
                ),
                "tokenauth" => self.refuse(
                    jaas,
                    MECHANISM,
                    "uses a delegation token, which librdkafka lacks; ask for a SCRAM user",
                ),
                _ => {
                    if let Some(extension) = name.strip_prefix("extension_") {
                        self.set(jaas, &format!("login.extensions.{extension}"), value);
                    }
                }
            }
        }
    }

    fn take_oidc(&mut self) {
        if let Some(url) = self.take("sasl.oauthbearer.token.endpoint.url") {
            match url.value.strip_prefix("file:") {
                Some(path) => self.set(&url, "login.token_file", path.strip_prefix("//").unwrap_or(path)),
                None => self.set(&url, "login.oidc_url", &url.value),
            }
        }
        self.take("sasl.oauthbearer.method");
        self.rename("sasl.oauthbearer.client.id", "login.oidc_client_id");
        self.rename("sasl.oauthbearer.client.secret", "login.oidc_client_secret");
        self.rename("sasl.oauthbearer.scope", "login.oidc_scope");
        self.rename("sasl.oauthbearer.extensions", "login.extensions");
    }
}

fn class_name(qualified: &str) -> &str {
    qualified.rsplit('.').next().unwrap_or_default()
}

/// Each `name="value"` of a JAAS line. A value may also have single quotes, or none.
fn options_of(jaas: &str) -> Vec<(String, String)> {
    let option = Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)
        .expect("the expression is valid");
    let escape = Regex::new(r"\\(.)").expect("the expression is valid");
    let pair = |found: regex_lite::Captures| {
        let value = found.iter().skip(2).flatten().next().map_or("", |value| value.as_str());
        (found[1].to_owned(), escape.replace_all(value, "$1").into_owned())
    };
    option.captures_iter(jaas).map(pair).collect()
}
