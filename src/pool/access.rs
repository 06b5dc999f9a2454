//! Where the server is, and how to log in. No message here quotes what might be a secret.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::rustls::crypto::ring;
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use async_nats::rustls::{ClientConfig, RootCertStore};
use async_nats::{ConnectOptions, ServerAddr};

use crate::mlir::source::Source;

const TOKEN: &str = "HOPT_POOL_TOKEN";
const USER: &str = "HOPT_POOL_USER";
const PASSWORD: &str = "HOPT_POOL_PASSWORD";
pub const SECRET_VARIABLES: [&str; 3] = [TOKEN, USER, PASSWORD];

/// A server's URL. It has a scheme, a host and a port and nothing else, so it is safe to show.
#[derive(Clone)]
pub struct Address(pub(super) ServerAddr);

impl Address {
    /// Refuses the URL of a server that has a login in it. Any other text passes.
    pub fn check_has_no_login(text: &str) -> Result<()> {
        let lower = text.to_lowercase();
        let mut urls = ["nats://", "tls://"].into_iter().filter_map(|it| lower.split_once(it));
        ensure!(
            urls.all(|(_, rest)| !rest.contains('@')),
            "the pool's URL has a login in it, which other users of this computer can see; give it \
             in --token-file, --creds, {TOKEN}, or {USER} and {PASSWORD}"
        );
        Ok(())
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Address> {
        let url = if text.contains("://") { text.into() } else { format!("nats://{text}") };
        Address::check_has_no_login(&url)?;
        let is_bare = |address: &ServerAddr| {
            let url = address.clone().into_inner();
            let has_more = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
            !address.is_websocket() && !address.host().is_empty() && !has_more
        };
        let address = url.parse().ok().filter(is_bare).map(Address);
        address.context("the pool's URL must be nats://HOST:PORT or tls://HOST:PORT")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.as_url_str())
    }
}

#[derive(Clone, Default)]
pub struct Access {
    pub token_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    /// The certificates to trust, in place of the system's.
    pub authority: Option<PathBuf>,
    /// The client's own certificate, and its key.
    pub identity: Option<[PathBuf; 2]>,
}

fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(|it| it.into_string().map_err(|_| anyhow!("{name} is not valid UTF-8"))).transpose()
}

fn token(text: &str, place: &str) -> Result<String> {
    let token = text.trim();
    ensure!(!token.is_empty(), "{place} has no token");
    ensure!(!token.contains('\n'), "{place} must have one line, the token, but has more");
    Ok(token.into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let Source { name, text } = Source::read(path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("'{name}' has no certificate in PEM format"))
}

impl Access {
    pub(super) fn options(&self) -> Result<ConnectOptions> {
        let options = self.login()?;
        Ok(match self.authority.is_some() || self.identity.is_some() {
            true => options.require_tls(true).tls_client_config(self.tls()?),
            false => options,
        })
    }

    /// A file goes before the environment.
    fn login(&self) -> Result<ConnectOptions> {
        if let Some(path) = &self.credentials_file {
            let Source { name, text } = Source::read(path)?;
            return ConnectOptions::with_credentials(&(text + "\n")).map_err(|_| {
                anyhow!("'{name}' is no NATS credentials file, with a user's JWT and seed")
            });
        }
        if let Some(path) = &self.token_file {
            let Source { name, text } = Source::read(path)?;
            return Ok(ConnectOptions::with_token(token(&text, &format!("'{name}'"))?));
        }
        Ok(match (variable(TOKEN)?, variable(USER)?, variable(PASSWORD)?) {
            (None, None, None) => ConnectOptions::new(),
            (Some(text), None, None) => ConnectOptions::with_token(token(&text, TOKEN)?),
            (None, Some(user), Some(word)) => ConnectOptions::with_user_and_password(user, word),
            _ => bail!("set either {TOKEN}, or both {USER} and {PASSWORD}"),
        })
    }

    /// The client could read these files itself, but not one with a byte order mark, and its errors
    /// name none of them.
    fn tls(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.authority {
            let (valid, _) = roots.add_parsable_certificates(certificates(path)?);
            ensure!(valid > 0, "'{}' has no valid certificate", path.display());
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "it is the client's own; the other builds a large C library")]
        let provider = ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some([certificate, key]) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let Source { name, text } = Source::read(key)?;
        let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
            .map_err(|_| anyhow!("'{name}' has no unencrypted private key in PEM format"))?;
        builder
            .with_client_auth_cert(certificates(certificate)?, key)
            .with_context(|| format!("cannot use '{name}' with '{}'", certificate.display()))
    }
}
