//! Serves the controller listener: routes each request, and runs the decider for as long as this controller leads.
//!
//! Everything here shares the runtime's thread with heartbeats, so decisions and reads of the image run elsewhere.

mod active;
mod batches;
mod desk;
mod gate;
mod loads;
mod lobby;
mod mutations;
mod probe;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::config::{ControllerConfig, LiveConfig};
use highwater_common::control::{
    AddVoter, ChargeMutations, DescribeLoad, DescribeQuorum, ListPredecessors, QuorumMember, Reason, Refusal,
    RemoveVoter, VoterChange,
};
use highwater_common::events::Audit;
use highwater_net::LinkError;
use highwater_net::protocol::{
    Affiliation, Answer, Declined, FetchMetadata, FetchSnapshot, Fetched, PeerMessage, Request, Response,
};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time;

use self::active::Active;
pub use self::gate::Gate;
use self::lobby::Lobby;
use crate::quorum::{Obstacle, Quorum, Role, blocking};

const MAX_CONNECTIONS: usize = 8192;
/// A request that takes longer, behind a hung disk say, is declined, and its caller asks again.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a fetch waits for a commit.
const POLL_WAIT: Duration = Duration::from_secs(1);
/// A Kafka client at the wrong port reconnects many times a second.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Service {
    quorum: Arc<Quorum>,
    config: ControllerConfig,
    /// As the node was started.
    live: LiveConfig,
    pub gate: Gate,
    lobby: Lobby,
    active: Mutex<Option<Arc<Active>>>,
    last_complaint: Mutex<Option<Instant>>,
}

impl Service {
    pub fn new(quorum: Arc<Quorum>, config: ControllerConfig, live: LiveConfig, gate: Gate) -> Self {
        Self {
            quorum,
            config,
            live,
            gate,
            lobby: Lobby::default(),
            active: Mutex::default(),
            last_complaint: Mutex::default(),
        }
    }

    /// Returns only with a fault.
    pub async fn decide_when_elected(&self) -> io::Result<Infallible> {
        loop {
            let term = self.quorum.elected().await;
            let (active, reign) =
                Active::begin(&self.quorum, &self.config, &self.live, self.gate.first_users.clone(), term)?;
            *self.active.lock() = Some(Arc::new(active));
            let ended = reign.await;
            *self.active.lock() = None;
            ended?;
            if !self.quorum.has_resigned(term) {
                tracing::warn!("no longer the active controller: out of contact with a majority, or replaced");
            }
        }
    }

    /// The brokers that follow the log from this controller.
    pub fn observers(&self) -> Vec<QuorumMember> {
        self.active.lock().as_ref().map(|active| active.observers()).unwrap_or_default()
    }

    /// Dropping this closes every connection.
    pub async fn listen(self: &Arc<Self>, listener: TcpListener) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                (stream, peer) = highwater_net::accept(&listener), if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(self.clone().serve(stream, peer));
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let mut place = self.lobby.enter(peer.ip());
        let (stream, visitor) = tokio::select! {
            biased;
            admitted = Box::pin(self.gate.let_in(&self.quorum, socket, peer.ip())) => match admitted {
                Ok(admitted) => admitted,
                Err(error) => return self.complain(peer, &error),
            },
            _ = &mut place => return,
        };
        let place = visitor.is_guest.then_some(place);
        let mut beating = None;
        let ending = highwater_net::serve(stream, visitor.frame_limit(), |greeting, request| {
            // Checked for every request: the quorum may have been founded since the greeting.
            let admitted =
                self.gate.check(&self.quorum, &visitor, &request).and_then(|()| self.admit(greeting, &request));
            if let (Request::Heartbeat(heartbeat), Ok(())) = (&request, &admitted) {
                beating = Some((heartbeat.broker, heartbeat.epoch));
            }
            let (service, greeting, line) = (self.clone(), *greeting, self.gate.line_for(&visitor, &request));
            async move {
                if let Err(declined) = admitted {
                    return Response::declined(declined);
                }
                let response = time::timeout(ANSWER_TIMEOUT, service.answer(greeting, request, line)).await;
                let response = response.unwrap_or_else(|_| Err(service.not_active("it could not answer in time")));
                response.unwrap_or_else(Response::declined)
            }
        });
        tokio::select! {
            ending = ending => self.complain(peer, &ending),
            Some(_) = async { Some(place?.await) } => {}
        }
        if let (Some((broker, epoch)), Ok(active)) = (beating, self.active()) {
            active.suspect(broker, epoch).await;
        }
    }

    /// A broker of a quorum that this one replaced may register, which pins it to this one, and do nothing else.
    fn admit(&self, greeting: &Affiliation, request: &Request) -> Answer<()> {
        let ours = self.quorum.affiliation();
        if ours.conflict(greeting).is_none() {
            return Ok(());
        }
        let is_successor = greeting.cluster == ours.cluster
            && greeting.quorum.is_some_and(|it| self.quorum.predecessors().contains(&it));
        let successor = ours.quorum.filter(|_| is_successor).ok_or(Declined::Foreign(ours))?;
        let why = "the quorum was recovered by force, and the broker has not registered since";
        match request {
            Request::Register(_) => Ok(()),
            Request::Heartbeat(_) => Err(Declined::Refused(Refusal::new(Reason::StaleBrokerEpoch, why))),
            Request::PeerMessage(_) => Err(Declined::Superseded(successor)),
            _ => Err(self.not_active(why)),
        }
    }

    fn complain(&self, peer: SocketAddr, error: &LinkError) {
        let mut last = self.last_complaint.lock();
        let is_news = !matches!(error, LinkError::Closed | LinkError::Io(_));
        if is_news && last.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("closed a connection from {peer} to the controller listener: {error}");
        }
    }

    async fn answer(&self, greeting: Affiliation, request: Request, line: Option<Audit>) -> Answer<Response> {
        let failed = |error: io::Error| self.not_active(&error.to_string());
        if adds_metadata(&request) {
            self.active()?;
            self.quorum.check_room().map_err(Declined::Refused)?;
        }
        Ok(match request {
            Request::PeerMessage(PeerMessage(message)) => {
                Response::to::<PeerMessage>(&self.quorum.answer_peer(greeting, message).await.map_err(failed))
            }
            Request::FetchMetadata(fetch) => Response::to::<FetchMetadata>(&self.fetch(fetch).await),
            Request::FetchSnapshot(fetch) => {
                self.active()?;
                let quorum = self.quorum.clone();
                Response::to::<FetchSnapshot>(&blocking(move || quorum.fetch_snapshot(fetch)).await.map_err(failed))
            }
            Request::DescribeQuorum(DescribeQuorum) => {
                let status = self.quorum.describe(&self.config.listener.listener, self.active()?.observers());
                Response::to::<DescribeQuorum>(&status.ok_or_else(|| self.deposed()))
            }
            Request::ReportLoad(request) => {
                self.decide(desk::Job::report_load(request, self.active()?.loads.clone())).await?
            }
            Request::DescribeLoad(DescribeLoad) => {
                let (loads, quorum) = (self.active()?.loads.clone(), self.quorum.clone());
                let describe =
                    move || Ok(Response::to::<DescribeLoad>(&Ok(quorum.with_image(|it| loads.describe(it)))));
                blocking(describe).await.map_err(failed)?
            }
            Request::StartPlan(request) => self.decide(desk::Job::start_plan(request)).await?,
            Request::CancelPlan(request) => self.decide(desk::Job::cancel_plan(request)).await?,
            Request::ListPredecessors(ListPredecessors) => {
                Response::to::<ListPredecessors>(&self.active().map(|_| self.quorum.predecessors()))
            }
            Request::AddVoter(request) => {
                Response::to::<AddVoter>(&self.change_voters(self.quorum.add_voter(request), line).await)
            }
            Request::RemoveVoter(RemoveVoter { node }) => {
                Response::to::<RemoveVoter>(&self.change_voters(self.quorum.remove_voter(node), line).await)
            }
            Request::Heartbeat(request) => self.decide(desk::Job::heartbeat(request)).await?,
            Request::Register(request) => {
                let quorum = self.quorum.affiliation().quorum.ok_or_else(|| self.inactive())?;
                self.decide(desk::Job::register(request, quorum)).await?
            }
            Request::AlterIsr(request) => self.decide(desk::Job::alter_isr(request)).await?,
            Request::AllocateProducerIds(request) => self.decide(desk::Job::allocate_producer_ids(request)).await?,
            Request::CreateTopics(request) => self.decide(desk::Job::create_topics(request)).await?,
            Request::ElectLeaders(request) => self.decide(desk::Job::elect_leaders(request)).await?,
            Request::DeleteTopics(request) => self.decide(desk::Job::delete_topics(request)).await?,
            Request::AlterSettings(request) => self.decide(desk::Job::alter_settings(request)).await?,
            Request::CreatePartitions(request) => self.decide(desk::Job::create_partitions(request)).await?,
            Request::Reassign(request) => self.decide(desk::Job::reassign(request)).await?,
            Request::UnregisterBroker(request) => self.decide(desk::Job::unregister_broker(request)).await?,
            Request::CreateAcls(request) => self.decide(desk::Job::create_acls(request)).await?,
            Request::DeleteAcls(request) => self.decide(desk::Job::delete_acls(request)).await?,
            Request::AlterUsers(request) => self.decide(desk::Job::alter_users(request)).await?,
            Request::AlterQuotas(request) => self.decide(desk::Job::alter_quotas(request)).await?,
            Request::ChargeMutations(request) => {
                let (active, default) = (self.active()?, self.config.default_partitions.unsigned_abs());
                Response::to::<ChargeMutations>(&Ok(active.mutations.lock().charge(Instant::now(), request, default)))
            }
        })
    }

    async fn decide(&self, job: desk::Job) -> Answer<Response> {
        self.active()?.decide(job.timed(&self.quorum.metrics.queue)).await.ok_or_else(|| self.deposed())
    }

    async fn change_voters(
        &self,
        change: impl Future<Output = Result<VoterChange, Obstacle>>,
        line: Option<Audit>,
    ) -> Answer<VoterChange> {
        self.active()?;
        let answer = change.await.map_err(|obstacle| match obstacle {
            Obstacle::Refused(refusal) => Declined::Refused(refusal),
            Obstacle::Passing(why) => self.not_active(&why),
        });
        line.into_iter().for_each(|line| self.gate.audit(line, &answer));
        answer
    }

    async fn fetch(&self, fetch: FetchMetadata) -> Answer<Fetched> {
        let applied = self.quorum.applied();
        if fetch.after > applied {
            self.active()?;
            return Err(self.not_active(&format!("its log ends at offset {applied}, before the broker's")));
        }
        self.active()?.observe(fetch, applied);
        if time::timeout(POLL_WAIT, self.quorum.applied_beyond(fetch.after)).await.is_err() {
            self.active()?;
            return Ok(Fetched::Commits { commits: Vec::new(), through: fetch.after, voters: self.quorum.voters() });
        }
        let quorum = self.quorum.clone();
        blocking(move || quorum.fetch(fetch.after)).await.map_err(|error| self.not_active(&error.to_string()))
    }

    fn active(&self) -> Answer<Arc<Active>> {
        let active = self.active.lock().clone();
        active.ok_or_else(|| self.inactive())
    }

    fn inactive(&self) -> Declined {
        let status = self.quorum.local_status();
        self.not_active(&match (status.role, status.leader) {
            (Role::Waiting(why), _) => why,
            (Role::Leader, Some(_)) => "it is taking over as the active controller".into(),
            (_, Some(leader)) => format!("controller {leader} is the active one"),
            (_, None) => "it is not in contact with a majority that has a leader".into(),
        })
    }

    fn deposed(&self) -> Declined {
        self.not_active("it stopped being the active controller")
    }

    fn not_active(&self, why: &str) -> Declined {
        Declined::NotActive { leader: self.quorum.hint(), why: why.into() }
    }
}

fn adds_metadata(request: &Request) -> bool {
    use Request::*;
    matches!(
        request,
        CreateTopics(_) | CreatePartitions(_) | AlterSettings(_) | CreateAcls(_) | AlterUsers(_) | AlterQuotas(_)
    )
}
