//! The listening end of SCRAM, which reads what a stranger sends.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use highwater_common::config::security::{Mechanism, SaslConfig};
use highwater_common::users::ScramHash;
use highwater_net::sasl::{Failure, Server, Step};

/// Two tokens, a line each. In the second, `@` stands for the nonce of the challenge.
pub const SEED: &[u8] = b"n,a=u=2C,n=u=2C,r=abc,x=y\nc=biws,r=@,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

/// Nobody gets in where there are no users. Says whether the tokens were well formed.
pub fn check(bytes: &[u8]) -> bool {
    let (first, last) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap_or(bytes.len()));
    let (challenge, server) = match step(Server::new(Mechanism::Scram(ScramHash::Sha256)), first) {
        Ok(Step::Challenge(challenge, server)) => (challenge, server),
        Ok(Step::Done(..)) => panic!("one token let the client in"),
        Err(_) => return false,
    };
    let parts = Vec::from_iter(challenge.split(|&byte| byte == b','));
    let [[b'r', b'=', nonce @ ..], [b's', b'=', ..], [b'i', b'=', ..]] = parts[..] else {
        panic!("the client has added to the challenge");
    };
    let last = Vec::from_iter(last.get(1..).unwrap_or_default().splitn(2, |&byte| byte == b'@')).join(nonce);
    let failure = step(server, &last).err().expect("a stranger is refused");
    assert!(!failure.to_string().contains(char::is_control));
    matches!(failure, Failure::Credentials(_))
}

fn step(server: Server, token: &[u8]) -> Result<Step, Failure> {
    let config = SaslConfig::default();
    let step = pin!(server.step(token, &config, |_| Default::default()));
    let Poll::Ready(outcome) = step.poll(&mut Context::from_waker(Waker::noop())) else { panic!("SCRAM never waits") };
    outcome
}
