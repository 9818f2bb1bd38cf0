//! A release that soaks, passes a gate, fails, is rolled back, fixed and removed.

use super::*;

impl Scene {
    fn release_with_gates(&self, soak: &str) -> Result {
        let [mut canary, mut staging, mut prod] = ["canary", "staging", "prod"].map(wave);
        canary["soak"] = soak.into();
        (staging["approval"], prod["approval"]) = ("Manual".into(), "Manual".into());
        self.declare_ingress(">=4.2.0", json!([canary, staging, prod]))
    }

    fn publish_ingress_up_to(&self, minor: u32) -> Result {
        let version = |minor| format!("4.{minor}.0");
        let newer = (3..=minor)
            .map(|minor| Bundle::new("ingress", &version(minor)).replaces(&version(minor - 1)));
        write_catalog(
            &self.files.path().join("catalog"),
            &Vec::from_iter(catalog().into_iter().chain(newer)),
        )
    }

    fn shows_why_it_waits(&self) -> Result {
        let browser = &self.browser;
        self.release_with_gates("1h")?;
        self.go("rollout?name=ingress")?;
        browser.sees(".notes", &["Soaking: wave canary", "ends in", "min"])?;
        browser.sees(".waves li", &["staging", "Needs approval", "0 of 1"])?;
        self.release_with_gates("0s")?;
        browser.sees(".notes", &["Needs approval: wave staging"])?;
        browser.sees(".waves li", &["canary", "Passed", "1 done"])?;
        browser.sees(".stages tr", &["staging-0", "Needs approval", "rollout promote"])?;
        browser.sees(".stages tr", &["prod-0", "Earlier wave", "staging has not passed"])?;
        browser.fits_a_phone("gate")?;

        browser.follow("2 waiting")?;
        browser.sees("h2", &["Clusters of wave prod"])?;
        assert_eq!(browser.texts(".stages td:first-child")?, ["prod-0", "prod-1"]);
        browser.follow("Blocked")?;
        browser.sees(".blocked tr", &["ingress", "Needs approval"])
    }

    fn shows_a_halt_and_its_rollback(&self) -> Result {
        let browser = &self.browser;
        self.agents[1]
            .edit("ingress", |namespace| namespace.crashing.extend(["ingress.v4.2.0".into()]));
        self.run(&["rollout", "promote", "ingress"])?;
        browser.sees(".blocked tr", &["ingress", "Halted", "staging-0"])?;
        browser.fits_a_phone("halted")?;
        self.go("rollout?name=ingress")?;
        browser.sees(".waves li", &["staging", "Approved", "1 failed"])?;

        self.run(&["rollback", "ingress", "-l", "env=staging"])?;
        browser.sees(".waves li", &["staging", "1 rolled back"])?;
        browser.sees(".waves li", &["canary", "1 affected"])?;
        assert_eq!(browser.texts(".waves .good, .stages .good")?, [""; 0]);
        self.run(&["rollback", "ingress"])?;
        browser.sees(".waves li", &["canary", "1 rolled back"])?;
        browser.sees(".waves li", &["prod", "2 skipped"])?;
        let waves = browser.texts(".waves")?.concat().to_lowercase();
        assert!(["wait", "approval", "passed"].iter().all(|word| !waves.contains(word)), "{waves}");
        browser.sees(".notes", &["after a failure", "staging-0", "Rejected: ingress.v4.2.0"])?;
        browser.sees(".notes", &["differs from the spec"])?;
        browser.sees(".releases tr", &["Release 2", "by user/admin", "version", "Rolled back"])?;
        browser.sees(".releases tr", &["Release 1", "ingress.v4.1.0", "Completed"])?;
        browser.fits_a_phone("rolled-back")?;
        browser.follow("2 skipped")?;
        browser.sees(".stages tbody tr:first-child", &["prod-0", "Skipped"])
    }

    fn shows_a_queue_and_a_removal(&mut self) -> Result {
        self.go("rollout?name=ingress")?;
        self.publish_ingress_up_to(3)?;
        self.browser.sees(".stages tr", &["canary-0", "ingress.v4.3.0", "Done"])?;
        self.publish_ingress_up_to(4)?;
        self.browser.sees(".notes", &["Queued:"])?;
        self.agents[0].disconnect();
        self.browser.sees(".stages tr", &["canary-0", "Offline", "Last known: Done"])?;
        self.run(&["delete", "FleetSubscription", "ingress"])?;
        self.browser.sees(".card", &["Removing", "removal", "is deleted"])?;
        self.browser.screenshot("removal")
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_follows_a_release_through_gates_and_a_rollback() -> Result {
    let mut scene = Scene::start("web-rollouts")?;
    for (stage, number) in [("canary", 0), ("staging", 0), ("prod", 0), ("prod", 1)] {
        scene.join(&format!("{stage}-{number}"), &[("env", stage)])?;
    }
    scene.agents.iter().try_for_each(Agent::settle)?;
    scene.sign_in_as_admin()?;
    scene.declare_ingress("4.1.0", json!([]))?;
    scene.run(&["rollout", "status", "ingress", "--watch"])?;
    scene.shows_why_it_waits()?;
    scene.shows_a_halt_and_its_rollback()?;
    scene.shows_a_queue_and_a_removal()?;
    scene.has_no_script_errors()
}
