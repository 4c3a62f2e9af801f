use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use highwater_common::config::security::Secret;

use super::*;

const USER: &str = "a,n=n";

async fn log_in(mechanism: Mechanism, user: &str, password: &str) -> Result<Identity, Failure> {
    let listed = user.starts_with("listed").then(|| ("listed".into(), Secret::new("open")));
    let config = SaslConfig { plain_users: listed.into_iter().collect(), ..SaslConfig::default() };
    let known = Credentials::from(ScramHash::ALL.map(|hash| (hash, credential(hash, "sesame", 4096))));
    let stored = |user: &str| if user == "nobody" { Credentials::new() } else { known.clone() };
    let login = Login { mechanism, user: user.into(), password: Secret::new(password) };
    let ((mut client, mut token), mut server) = (Client::start(&login), Server::new(mechanism));
    loop {
        match server.step(&token, &config, stored).await? {
            Step::Challenge(challenge, next) => {
                (token, server) = (client.step(&challenge).await.unwrap().unwrap(), next)
            }
            Step::Done(last, identity) => {
                assert_eq!(client.step(&last).await, Ok(None));
                return Ok(identity);
            }
        }
    }
}

#[tokio::test]
async fn each_mechanism_lets_in_the_right_password_and_answers_a_wrong_one_as_it_does_a_stranger() {
    for mechanism in Mechanism::ALL {
        let identity = Identity { principal: Principal::user(USER), is_stored: true };
        assert_eq!(log_in(mechanism, USER, "sesame").await, Ok(identity));
        for (user, password) in [(USER, "sesam"), (USER, ""), ("nobody", "sesame")] {
            assert_eq!(log_in(mechanism, user, password).await, Err(Failure::Credentials(user.into())));
        }
    }
}

#[tokio::test]
async fn a_listener_that_lists_users_for_plain_takes_no_stored_password() {
    assert!(!log_in(Mechanism::Plain, "listed", "open").await.unwrap().is_stored);
    assert!(log_in(Mechanism::Plain, "listed", "sesame").await.is_err());
    assert!(log_in(Mechanism::Plain, "listed elsewhere", "sesame").await.is_err());
}

#[test]
fn the_exchange_of_rfc_7677_is_reproduced_and_cannot_be_replayed() {
    let (hash, salt) = (ScramHash::Sha256, BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
    let known = credential_of_salted(hash, &salted_password(hash, "pencil", &salt, 4096), &salt, 4096);
    let challenge = |nonce| {
        let first = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
        scram::Challenge::with_nonce(hash, first, |_| [(hash, known.clone())].into(), nonce).unwrap().1
    };
    let last =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    let verified = challenge("%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0").verify(last).unwrap();
    assert_eq!(verified, ("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".into(), "user".into()));
    assert!(challenge("another").verify(last).is_err());
}

#[tokio::test]
async fn nobody_logs_in_to_act_as_another() {
    for (mechanism, token) in [(Mechanism::Plain, "admin\0ann\0x"), (Mechanism::ALL[1], "n,a=admin,n=ann,r=x")] {
        let config = SaslConfig::default();
        let step = Server::new(mechanism).step(token.as_bytes(), &config, |_| Credentials::new()).await;
        assert_eq!(step.err(), Some(OTHER_IDENTITY));
    }
}

#[tokio::test]
async fn a_client_notices_a_server_that_does_not_know_the_password() {
    let login = Login { mechanism: Mechanism::ALL[1], user: "ann".into(), password: Secret::new("x") };
    let ((mut client, token), config) = (Client::start(&login), SaslConfig::default());
    let step = Server::new(login.mechanism).step(&token, &config, |_| Credentials::new()).await;
    let Ok(Step::Challenge(challenge, _)) = step else { panic!("a stranger is challenged like anyone") };
    client.step(&challenge).await.unwrap();
    assert!(client.step(b"v=AAAA").await.is_err());
}

#[tokio::test]
async fn the_password_of_a_mechanism_that_is_off_does_not_count() {
    let [old, new] = [(ScramHash::Sha256, "old"), (ScramHash::Sha512, "new")];
    let stored = Credentials::from([old, new].map(|(hash, password)| (hash, credential(hash, password, 4096))));
    let config = SaslConfig { mechanisms: [(Mechanism::Scram(new.0), None)].into(), ..SaslConfig::default() };
    assert!(check_password(&config, "ann", "new", stored.clone()).await);
    assert!(!check_password(&config, "ann", "old", stored.clone()).await);
    assert!(check_password(&SaslConfig::default(), "ann", "old", stored).await);
}
