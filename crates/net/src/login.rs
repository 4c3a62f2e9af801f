//! SASL on the controller listener, which comes before its frames.
//!
//! ```text
//! each side, once:  "HWSA" | version: u8
//! dialler:          the mechanism's name, then each token, as  length: u16 | bytes
//! listener:         for each token,  length: u16 | 0 | its own token,  or  length: u16 | 1 | why it refuses
//! ```

use highwater_common::config::security::{ListenerSecurity, Login, Mechanism, SaslConfig};
use highwater_common::users::Credentials;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::sasl::{Client, Identity, Server, Step};
use crate::{LinkError, Stream};

pub(crate) const PREAMBLE: &[u8; 5] = b"HWSA\x01";
const MAX_TOKEN_BYTES: usize = 8 << 10;
const ACCEPTED: u8 = 0;
const REFUSED: u8 = 1;

pub(crate) async fn log_in(stream: &mut Stream, login: &Login) -> Result<(), LinkError> {
    let (mut client, token) = Client::start(login);
    // No password goes to a listener that has not asked for one.
    greet(stream, "it has no SASL; see the controller listener's protocol at both ends").await?;
    send(stream, &[login.mechanism.to_string().as_bytes()]).await?;
    let mut next = Some(token);
    while let Some(token) = next {
        send(stream, &[&token]).await?;
        next = match receive(stream).await?.split_first() {
            Some((&ACCEPTED, token)) => client.step(token).await.map_err(|why| LinkError::Login(why.into()))?,
            refusal => {
                let why = String::from_utf8_lossy(refusal.map_or(&[], |(_, why)| why));
                return Err(LinkError::Login(why.replace(char::is_control, " ")));
            }
        };
    }
    Ok(())
}

/// Has the dialler log in, if the listener has SASL. The caller sets the deadline.
pub async fn authenticate(
    stream: &mut Stream,
    security: &ListenerSecurity,
    stored: impl Fn(&str) -> Credentials,
) -> Result<Option<Identity>, LinkError> {
    let Some(config) = &security.sasl else { return Ok(None) };
    greet(stream, "it does not log in; see the controller listener's protocol at both ends").await?;
    let outcome = exchange(stream, config, stored).await;
    if let Err(LinkError::Login(why)) = &outcome {
        tokio::time::sleep(security.failure_delay).await;
        let _ = send(stream, &[&[REFUSED], why.as_bytes()]).await;
    }
    outcome.map(Some)
}

async fn exchange(
    stream: &mut Stream,
    config: &SaslConfig,
    stored: impl Fn(&str) -> Credentials,
) -> Result<Identity, LinkError> {
    let (name, mut token) = (receive(stream).await?, receive(stream).await?);
    let mechanism = Mechanism::named(&String::from_utf8_lossy(&name)).filter(|it| config.mechanisms.contains_key(it));
    let enabled = || Vec::from_iter(config.mechanisms.keys().map(Mechanism::to_string)).join(", ");
    let mechanism =
        mechanism.ok_or_else(|| LinkError::Login(format!("the listener's mechanisms are {}", enabled())))?;
    let mut server = Server::new(mechanism);
    loop {
        match server.step(&token, config, &stored).await.map_err(|why| LinkError::Login(why.to_string()))? {
            Step::Done(last, identity) => return send(stream, &[&[ACCEPTED], &last]).await.map(|()| identity),
            Step::Challenge(challenge, next) => {
                send(stream, &[&[ACCEPTED], &challenge]).await?;
                (token, server) = (receive(stream).await?, next);
            }
        }
    }
}

async fn greet(stream: &mut Stream, without_sasl: &str) -> Result<(), LinkError> {
    let mut theirs = [0; PREAMBLE.len()];
    stream.write_all(PREAMBLE).await?;
    stream.flush().await?;
    stream.read_exact(&mut theirs).await?;
    match &theirs {
        PREAMBLE => Ok(()),
        [b'H', b'W', b'C', b'P', _] => Err(LinkError::Login(without_sasl.into())),
        [b'H', b'W', b'S', b'A', version] => Err(LinkError::Version((*version).into())),
        other => Err(LinkError::of_stranger(other)),
    }
}

async fn send(stream: &mut Stream, parts: &[&[u8]]) -> Result<(), LinkError> {
    let body = parts.concat();
    let length =
        u16::try_from(body.len()).map_err(|_| LinkError::TooLarge { size: body.len(), limit: MAX_TOKEN_BYTES })?;
    stream.write_all(&[&length.to_be_bytes()[..], &body].concat()).await?;
    Ok(stream.flush().await?)
}

async fn receive(stream: &mut Stream) -> Result<Vec<u8>, LinkError> {
    let size = stream.read_u16().await?.into();
    if size > MAX_TOKEN_BYTES {
        return Err(LinkError::TooLarge { size, limit: MAX_TOKEN_BYTES });
    }
    let mut body = vec![0; size];
    stream.read_exact(&mut body).await?;
    Ok(body)
}
