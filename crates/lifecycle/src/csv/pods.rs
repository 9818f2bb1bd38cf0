//! What is kept of an operator's pods, and what it says of why they do not run.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

/// A container that ends twice, each time before the kubelet has forgotten its back-off, loops.
const LOOP_RESTARTS: i32 = 2;
const SHORT_RUN: SignedDuration = SignedDuration::from_mins(10);
/// A crash loop is over once a run has lasted this long, and twice as long as the one before.
const STABLE: SignedDuration = SignedDuration::from_secs(30);
/// Every pod is unready for a moment, which is not worth a word.
const SLOW: SignedDuration = SignedDuration::from_secs(10);

/// Why an operator does not run. The names are Kubernetes' own where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodCause {
    /// A container runs, and is not ready.
    ContainersNotReady,
    /// A container has yet to start.
    ContainerCreating,
    /// A container has ended, and may yet start well.
    ContainerExited,
    /// No node fits the pod.
    Unschedulable,
    /// The ReplicaSet may not create a pod.
    FailedCreate,
    /// The kubelet cannot put a container together.
    CreateContainerConfigError,
    /// An image cannot be pulled.
    ImagePullBackOff,
    /// The Deployment asks for no pod.
    ScaledToZero,
    /// A container keeps ending.
    CrashLoopBackOff,
    /// A container exceeds its memory limit.
    OomKilled,
}

impl PodCause {
    /// As one CamelCase word.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ContainersNotReady => "ContainersNotReady",
            Self::ContainerCreating => "ContainerCreating",
            Self::ContainerExited => "ContainerExited",
            Self::Unschedulable => "Unschedulable",
            Self::FailedCreate => "FailedCreate",
            Self::CreateContainerConfigError => "CreateContainerConfigError",
            Self::ImagePullBackOff => "ImagePullBackOff",
            Self::ScaledToZero => "ScaledToZero",
            Self::CrashLoopBackOff => "CrashLoopBackOff",
            Self::OomKilled => "OOMKilled",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::ContainersNotReady => {
                "If that lasts, read its log, and its probes' results in `kubectl describe pod`"
            }
            Self::ContainerCreating => {
                "If that lasts, `kubectl describe pod` shows a slow pull, or a volume that cannot \
                 be mounted"
            }
            Self::ContainerExited | Self::CrashLoopBackOff => {
                "Read its log with `kubectl logs --previous`"
            }
            Self::OomKilled => "Raise its memory limit in the Subscription's `config.resources`",
            Self::Unschedulable => {
                "Make room on a node, or change `nodeSelector`, `tolerations` or `resources` in \
                 the Subscription's `config`"
            }
            Self::FailedCreate => {
                "Create what the pod lacks, or change the namespace's Pod Security level, quota \
                 or policy, or the operator"
            }
            Self::CreateContainerConfigError => "Create what the container refers to",
            Self::ImagePullBackOff => {
                "Check that the image exists and that nodes may pull it; `kubectl describe pod` \
                 has the registry's answer"
            }
            Self::ScaledToZero => "Scale it up again",
        }
    }
}

/// A cause, with what Kubernetes says of it. It adds no pod's name and no count, so that it stays
/// the same from one attempt to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodProblem {
    /// The kind of trouble.
    pub cause: PodCause,
    pub(super) detail: String,
}

impl fmt::Display for PodProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = self.detail.trim_end_matches('.');
        write!(f, "{}: {detail}. {}", self.cause.as_str(), self.cause.remedy())
    }
}

/// All that is kept of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSummary {
    /// The UID of its ReplicaSet.
    pub owner: String,
    /// Its own UID, and how often its containers have restarted.
    pub run: (String, i64),
    pub(super) is_ready: bool,
    /// What keeps it from being ready.
    pub(super) trouble: Option<PodProblem>,
    /// What to say from which time on, if it is still unready and shows no other trouble.
    pub(super) slow: Option<(Timestamp, PodProblem)>,
    /// A crash loop, and when it is over if the container runs on.
    crash_loop: Option<(PodProblem, Option<Timestamp>)>,
}

impl PodSummary {
    /// `None` for a pod that is being replaced or has been evicted, which says nothing.
    pub fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.clone().unwrap_or_default();
        if pod.metadata.deletion_timestamp.is_some() || status.phase.as_deref() == Some("Failed") {
            return None;
        }
        let condition =
            |type_: &str| status.conditions.iter().flatten().find(|found| found.type_ == type_);
        let unscheduled = condition("PodScheduled").filter(|found| found.status == "False");
        let unscheduled = unscheduled.map(|found| PodProblem {
            cause: PodCause::Unschedulable,
            detail: format!("{:.500}", found.message.as_deref().unwrap_or("no node fits")),
        });
        let containers =
            || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let unready = condition("Ready").filter(|found| found.status != "True");
        let late =
            unready.and_then(|found| found.last_transition_time.as_ref()?.0.checked_add(SLOW).ok());
        let restarts = containers().map(|container| i64::from(container.restart_count)).sum();
        Some(Self {
            run: (pod.metadata.uid.clone().unwrap_or_default(), restarts),
            slow: late.zip(containers().find(|container| !container.ready).map(slowness)),
            owner: pod.metadata.owner_references.as_ref()?.first()?.uid.clone(),
            is_ready: condition("Ready").is_some_and(|found| found.status == "True"),
            trouble: containers().filter_map(trouble).chain(unscheduled).max(),
            crash_loop: containers()
                .filter_map(crash_loop)
                .max_by_key(|(_, end)| (end.is_none(), *end)),
        })
    }

    /// Its crash loop, with the time at which that is over unless the container ends again.
    pub(super) fn crash_loop(&self, now: Timestamp) -> Option<&(PodProblem, Option<Timestamp>)> {
        self.crash_loop.as_ref().filter(|(_, end)| end.is_none_or(|end| now < end))
    }
}

fn trouble(container: &ContainerStatus) -> Option<PodProblem> {
    let waiting = container.state.as_ref()?.waiting.as_ref();
    let name = &container.name;
    match waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default() {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            let detail = format!("container {name} cannot pull the image {}", container.image);
            Some(PodProblem { cause: PodCause::ImagePullBackOff, detail })
        }
        "CreateContainerConfigError" | "CreateContainerError" => {
            let why = waiting?.message.as_deref().unwrap_or_default();
            let detail = format!("container {name} cannot be created: {why:.500}");
            Some(PodProblem { cause: PodCause::CreateContainerConfigError, detail })
        }
        _ if container.ready => None,
        "CrashLoopBackOff" => ending(container, PodCause::CrashLoopBackOff),
        _ => ending(container, PodCause::ContainerExited),
    }
}

fn slowness(container: &ContainerStatus) -> PodProblem {
    let (cause, state) = match container.state.as_ref().is_some_and(|state| state.running.is_some())
    {
        true => (PodCause::ContainersNotReady, "runs, but is not ready"),
        false => (PodCause::ContainerCreating, "has not started"),
    };
    PodProblem { cause, detail: format!("container {} {state}", container.name) }
}

/// How a container last ended.
fn ending(container: &ContainerStatus, cause: PodCause) -> Option<PodProblem> {
    let mut states = container.state.iter().chain(&container.last_state);
    let ended = states.find_map(|state| state.terminated.as_ref())?;
    let detail = format!("container {} exited with code {}", container.name, ended.exit_code);
    let is_killed = ended.reason.as_deref() == Some("OOMKilled");
    Some(PodProblem { cause: if is_killed { PodCause::OomKilled } else { cause }, detail })
}

fn crash_loop(container: &ContainerStatus) -> Option<(PodProblem, Option<Timestamp>)> {
    let state = container.state.as_ref()?;
    let last = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
    let ran = last.finished_at.as_ref().zip(last.started_at.as_ref());
    let ran = ran.map_or(SignedDuration::ZERO, |(end, start)| end.0.duration_since(start.0));
    // An init container that has done its work is ready. One that cannot start at all has no times.
    let is_done = state.terminated.is_some() && container.ready;
    let has_started = last.started_at.as_ref().is_some_and(|start| start.0 > Timestamp::UNIX_EPOCH);
    let ran = if has_started { ran } else { SignedDuration::ZERO };
    if is_done || container.restart_count < LOOP_RESTARTS || ran >= SHORT_RUN {
        return None;
    }
    let since = state.running.as_ref().and_then(|running| running.started_at.as_ref());
    let end = since.and_then(|since| since.0.checked_add(STABLE.max(ran.saturating_mul(2))).ok());
    Some((ending(container, PodCause::CrashLoopBackOff)?, end))
}
