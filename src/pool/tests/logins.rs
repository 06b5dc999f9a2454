//! Credentials files, permissions and URLs. `test/mlir/tune/pool.test` has tokens and TLS.

use data_encoding::BASE64URL_NOPAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::*;
use crate::pool::{Access, Address};

/// A JWT as NATS's `nsc` makes it.
fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let part = |value: Value| BASE64URL_NOPAD.encode(value.to_string().as_bytes());
    let header = part(json!({"typ": "JWT", "alg": "ed25519-nkey"}));
    let (issuer_key, subject_key) = (issuer.public_key(), subject.public_key());
    let body = part(json!({"iat": 1, "iss": issuer_key, "sub": subject_key, "nats": claims}));
    let signed = format!("{header}.{body}");
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_credentials_file_logs_in_and_a_strangers_does_not() {
    let operator = KeyPair::new_operator();
    let [system, team, strangers] = [(); 3].map(|()| KeyPair::new_account());
    let account = |key: &KeyPair, storage: i32| {
        let limits =
            json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": storage});
        let claims = json!({"type": "account", "version": 2, "limits": limits});
        format!("{}: {}", key.public_key(), jwt(&operator, key, claims))
    };
    let server = Server::configured(&format!(
        "jetstream {{ store_dir: store }}\noperator: {}\nsystem_account: {}\nresolver: MEMORY
        resolver_preload {{\n{}\n{}\n}}",
        jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        system.public_key(),
        account(&system, 0),
        account(&team, -1),
    ));
    let user = KeyPair::new_user();
    let log_in = |account: &KeyPair, seed: &str| {
        let claims = json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1});
        // As an editor on Windows would save it.
        let text = format!(
            "\u{feff}-----BEGIN NATS USER JWT-----\r\n{}\r\n------END NATS USER JWT------\r\n\r\n\
             -----BEGIN USER NKEY SEED-----\r\n{seed}\r\n------END USER NKEY SEED------",
            jwt(account, &user, claims)
        );
        let path = server.folder.path().join("user.creds");
        std::fs::write(&path, text).unwrap();
        server.log_in(&Access { credentials_file: Some(path), ..Access::default() })
    };
    let seed = user.seed().unwrap();
    let profile = Profile::new(None, &haswell());
    let _worker = Worker::of(log_in(&team, &seed).unwrap(), profile, 1.0, |_, _| Then::Measure);
    let summary =
        Tuner::new().run_with(log_in(&team, &seed).unwrap(), &mut LogFile::default(), |_| ());
    assert_whole_grid(&summary.unwrap().records);

    let refusals = [
        (log_in(&strangers, &seed), "refused the login"),
        (log_in(&team, &seed[..40]), "is no NATS"),
    ];
    for (refused, words) in refusals {
        let error = format!("{:#}", refused.err().unwrap());
        assert!(error.contains(words) && !error.contains(&seed[..12]), "{error}");
    }
}

#[test]
fn a_server_without_jetstream_or_permission_says_so() {
    let denying = "jetstream { store_dir: store }\nno_auth_user: guest
        authorization { users: [{ user: guest, permissions: { publish: { deny: \">\" } } }] }";
    for (configuration, words) in
        [("port: -1", "with --jetstream"), (denying, "Permissions Violation")]
    {
        let server = Server::configured(configuration);
        let refused = Member::join(server.connect(), Profile::new(None, &haswell()));
        let error = format!("{:#}", refused.err().unwrap());
        assert!(error.contains(words), "{error}");
    }
    let error = Tuner::new().run(&Server::configured("port: -1")).unwrap_err();
    assert!(error.ends_with("with --jetstream"), "{error}");
}

#[test]
fn a_url_has_a_host_and_a_port_and_is_never_quoted_otherwise() {
    for (text, shown) in [("box", "nats://box"), ("tls://[::1]:4222", "tls://[::1]:4222")] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
    }
    let logins =
        ["nats://s3cret@box", "me:s3cret@box:1", "TLS://me:s3/cret@box", "http://s3cret@box"];
    let others =
        ["nats://me:s3cret", "nats://box/s3cret", "nats://box?s3cret", "ws://box", "nats://", ""];
    for text in [&logins[..], &others].concat() {
        let error = format!("{:#}", text.parse::<Address>().err().expect(text));
        assert!(error.starts_with("the pool's URL") && !error.contains("s3"), "{error}");
    }
}
