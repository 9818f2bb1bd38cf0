use super::*;

const FAILED: &str = "Failed/InstallCheckFailed";
const SUCCEEDED: &str = "Succeeded/InstallSucceeded";
const WAITING: &str = "Installing/InstallWaiting";

impl World {
    /// Gives the Deployment one current pod with this container, and maybe a ready one of before.
    fn run(&mut self, mut container: Value, has_old_pod: bool) {
        let is_ready = container["ready"] == true;
        merge(
            &mut container,
            &json!({"name": "main", "image": "web:1", "imageID": "", "ready": is_ready}),
        );
        let status = if is_ready { "True" } else { "False" };
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": self.now});
        self.show(
            json!({"conditions": [ready], "containerStatuses": [container]}),
            is_ready,
            has_old_pod,
        );
    }

    fn show(&mut self, status: Value, is_ready: bool, has_old_pod: bool) {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"});
        let pod = json!({"metadata": {"ownerReferences": [owner]}, "status": status});
        self.pods = Vec::from_iter(PodSummary::of(&serde_json::from_value(pod).unwrap()));
        let old = i32::from(has_old_pod);
        let status = &mut self.object(Kind::Deployment, "web")["status"];
        merge(status, &json!({"replicas": 1 + old, "readyReplicas": i32::from(is_ready) + old}));
        self.settle();
    }

    fn crashed(&self, restarts: i32, reason: &str, code: i32) -> Value {
        let ended = json!({"reason": reason, "exitCode": code, "startedAt": self.now, "finishedAt": self.now});
        json!({"restartCount": restarts, "lastState": {"terminated": ended},
               "state": {"waiting": {"reason": "CrashLoopBackOff"}}})
    }

    fn says(&self, state: &str, words: &[&str]) {
        let message = &self.status("v1").message;
        assert_eq!(self.state("v1"), state, "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

fn waiting(reason: &str) -> Value {
    json!({"restartCount": 0, "state": {"waiting": {"reason": reason, "message": "secret \"x\" not found"}}})
}

#[test]
fn each_cause_is_named_with_its_remedy() {
    let mut world = World::with(csv("v1", json!({})));
    world.run(waiting("ContainerCreating"), false);
    world.says(WAITING, &["no pod is ready"]);
    world.run(waiting("ErrImagePull"), true);
    world.says(WAITING, &["ImagePullBackOff", "main", "web:1", "previous version still runs"]);
    world.run(waiting("CreateContainerConfigError"), false);
    world.says(WAITING, &["secret \"x\" not found"]);
    let unscheduled =
        json!({"type": "PodScheduled", "status": "False", "message": "0/3 nodes fit"});
    world.show(json!({"conditions": [unscheduled]}), false, false);
    world.says(WAITING, &["Unschedulable: 0/3 nodes fit", "tolerations"]);
    world.run(world.crashed(1, "Error", 2), false);
    world.says(WAITING, &["CrashLoopBackOff: container main exited with code 2"]);
    world.run(world.crashed(3, "OOMKilled", 137), false);
    world.says(FAILED, &["OOMKilled", "137", "memory limit"]);
}

#[test]
fn a_refusal_to_create_pods_is_not_hidden_by_an_old_pod() {
    let mut world = World::with(csv("v1", json!({})));
    let refusal =
        json!({"type": "ReplicaFailure", "status": "True", "message": "violates PodSecurity"});
    let status = json!({"updatedReplicas": 0, "conditions": [refusal]});
    merge(&mut world.object(Kind::Deployment, "web")["status"], &status);
    world.settle();
    world.says(WAITING, &["FailedCreate: violates PodSecurity", "previous version still runs"]);
}

#[test]
fn one_good_moment_does_not_end_a_crash_loop() {
    let mut world = World::with(csv("v1", json!({})));
    world.run(world.crashed(2, "Error", 1), false);
    world.says(FAILED, &["CrashLoopBackOff"]);
    let mut recovering = world.crashed(3, "Error", 1);
    merge(
        &mut recovering,
        &json!({"ready": true, "state": {"waiting": null, "running": {"startedAt": world.now}}}),
    );
    let before = world.status("v1").clone();
    world.run(recovering, false);
    assert_eq!(*world.status("v1"), before);
    world.now += SignedDuration::from_secs(30);
    world.settle();
    world.says(SUCCEEDED, &[]);
}

#[test]
fn no_pod_at_all_is_not_running() {
    let mut world = World::with(csv("v1", json!({})));
    world.object(Kind::Deployment, "web")["spec"]["replicas"] = 0.into();
    world.settle();
    world.says(FAILED, &["ScaledToZero"]);

    let mut idle = web(json!({}));
    idle["spec"]["replicas"] = 0.into();
    World::with(csv("v1", running(idle))).says(SUCCEEDED, &[]);
}

#[test]
fn a_deadline_that_passed_before_the_rollout_counts_for_nothing() {
    let mut world = World::with(csv("v1", json!({})));
    for (seconds, state) in [(-1, WAITING), (1, FAILED)] {
        let since = world.now + SignedDuration::from_secs(seconds);
        let late = json!({"type": "Progressing", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": since});
        world.object(Kind::Deployment, "web")["status"]["conditions"] = json!([late]);
        world.settle();
        world.says(state, &[]);
    }
}

#[test]
fn a_pod_that_stays_unready_with_no_error_is_named() {
    let running = json!({"restartCount": 0, "state": {"running": {}}});
    for (container, words) in [
        (waiting("ContainerCreating"), "ContainerCreating: container main has not started"),
        (running, "ContainersNotReady: container main runs, but is not ready"),
    ] {
        let mut world = World::with(csv("v1", json!({})));
        world.run(container, true);
        world.says(WAITING, &["outdated replica"]);
        world.now += SignedDuration::from_secs(10);
        world.settle();
        world.says(WAITING, &[words, "kubectl describe pod", "previous version still runs"]);
    }
}
