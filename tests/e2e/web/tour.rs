//! Every view, as a viewer sees it. `WEB_CLUSTERS=1000` makes the fleet that large.

use std::env;

use super::*;

/// Of every 20 clusters, 1 has a crashing kafka and 2 wait for an approval of postgres.
fn populate(agent: &Agent, n: usize) {
    let pinned = |package: &str, version: &str| {
        agent.edit(package, |namespace| {
            let annotations = &mut namespace.subscribe(package, "main").annotations;
            annotations.insert("olmfleet.io/version".into(), version.into());
        });
    };
    pinned(
        "cert-manager",
        ["1.16.0", "1.15.1", "1.16.0", "1.13.0", "1.16.0", "1.15.1", "1.12.0"][n % 7],
    );
    if n % 20 == 8 {
        agent.edit("kafka", |namespace| namespace.crashing.extend(["kafka.v0.45.0".into()]));
    }
    if n.is_multiple_of(2) {
        pinned("kafka", if n.is_multiple_of(4) { "0.45.0" } else { "0.44.0" });
    }
    agent
        .edit("postgres", |namespace| namespace.subscribe("postgres", "main").manual = n % 10 == 3);
}

impl Scene {
    fn with_many_clusters() -> Result<Self> {
        let mut scene = Self::start("web")?;
        let fleet = Fleet::of(&scene.resolver)?;
        for n in 0..env::var("WEB_CLUSTERS").map_or(Ok(60), |count| count.parse())? {
            let stage = match n % 20 {
                0 => "canary",
                1..=5 => "staging",
                _ => "prod",
            };
            let labels = [("env", stage), ("region", ["eu", "us", "ap"][n % 3])];
            scene.agents.push(fleet.join(&format!("store-{n:04}"), &labels)?);
            populate(&scene.agents[n], n);
        }
        Ok(scene)
    }

    fn release_ingress(&self, version: &str) -> Result {
        self.declare_ingress(version, ["canary", "staging", "prod"].map(wave).into())
    }

    /// So many twentieths of the fleet, as the page writes the number.
    fn share(&self, twentieths: usize) -> String {
        match self.agents.len() * twentieths / 20 {
            count @ ..1000 => count.to_string(),
            count => format!("{},{:03}", count / 1000, count % 1000),
        }
    }

    fn signs_in(&self) -> Result {
        let browser = &self.browser;
        browser.open(&self.page)?;
        browser.sees("#sign-in", &["Sign in"])?;
        browser.type_into("#token", "olmfleet_user_00_nobody\n")?;
        browser.sees("#refusal", &["Refused"])?;
        browser.fits_a_phone("sign-in")?;
        assert_eq!(browser.texts("main")?, [""]);
        browser.type_into("#token", &self.run(&["user", "add", "vera"])?)?;
        browser.sees("#live", &["Live"])
    }

    fn shows_a_rollout(&self) -> Result {
        let browser = &self.browser;
        self.release_ingress("4.1.0")?;
        self.run(&["rollout", "status", "ingress", "--watch"])?;
        for agent in self.agents.iter().skip(1).step_by(20) {
            agent.edit("ingress", |namespace| namespace.stalled = true);
        }
        self.release_ingress("4.2.0")?;
        browser.follow("Rollouts")?;
        browser.sees(".card-head", &["ingress", "Progressing", "ingress.v4.2.0"])?;
        browser.sees(".waves li", &["canary", &format!("{0} of {0}", self.share(1))])?;
        browser.sees(
            ".waves li",
            &["staging", &format!("{} done {} updating", self.share(4), self.share(1))],
        )?;
        browser.sees(".waves li", &["prod", &format!("{} waiting", self.share(14))])?;
        browser.follow(&format!("{} updating", self.share(1)))?;
        browser.sees("tbody tr:first-child", &["store-0001", "staging", "Updating"])?;
        browser.screenshot("rollout")
    }

    fn shows_operators_and_a_graph(&mut self) -> Result {
        self.agents.iter_mut().skip(19).step_by(20).for_each(Agent::disconnect);
        let browser = &self.browser;
        browser.follow("Operators")?;
        browser
            .sees(".tile", &[&format!("{} connected {} offline", self.share(19), self.share(1))])?;
        let versions = format!("0.45.0 ({0}) 0.44.0 ({0})", self.share(5));
        let health = format!("{} healthy {} failed", self.share(9), self.share(1));
        browser.sees("tbody tr", &["kafka", &versions, &health])?;
        browser.fits_a_phone("operators")?;

        browser.follow("cert-manager")?;
        let at_head = (0..self.agents.len()).filter(|n| [0, 2, 4].contains(&(n % 7))).count();
        browser.sees(".graph .head", &["1.16.0", &format!("{at_head} clusters")])?;
        browser.sees(".graph .gap", &["8 unused bundles", "1.4.0 to 1.11.0"])?;
        browser.sees(".graph .edge.skips", &["v1.15.1 skips cert-manager.v1.15.0"])?;
        browser.sees(".graph .edge.skipRange", &["v1.16.0 skipRange cert-manager.v1.13.0"])?;
        browser.fits_a_phone("graph")?;
        browser.click(".graph a[href$='bundle=cert-manager.v1.13.0']")?;
        browser.sees("tbody tr:first-child", &["store-0003", "1.13.0"])
    }

    fn shows_what_is_blocked_until_it_is_approved(&self) -> Result {
        let browser = &self.browser;
        browser.follow("Blocked")?;
        browser.sees(".card", &["OperatorFailed", "kafka", "only admins see"])?;
        let waiting = format!("{} clusters", self.share(2));
        browser.sees(".card", &["RequiresApproval", "postgres", &waiting, "store-0003"])?;
        browser.fits_a_phone("blocked")?;
        let status = self.run(&["status"])?;
        assert!(
            status.contains("RequiresApproval") && status.contains("ingress.v4.2.0"),
            "{status}"
        );

        browser.follow(&waiting)?;
        browser.sees("tbody tr:first-child", &["store-0003", "RequiresApproval"])?;
        browser.evaluate("window.notReloaded = true")?;
        self.run(&["approve", "--cluster", "store-0003"])?;
        browser.sees("tbody tr:first-child", &["store-0013"])?;
        assert_eq!(browser.evaluate("window.notReloaded")?, true);
        Ok(())
    }

    fn pages_filters_and_shows_a_history(&self) -> Result {
        let browser = &self.browser;
        browser.follow("Clusters")?;
        browser.sees("tbody tr:last-child", &["store-0049", "Connected", "env=prod"])?;
        browser.fits_a_phone("clusters")?;
        browser.follow("Next")?;
        browser.sees("tbody tr:first-child", &["store-0050"])?;
        browser.type_into("[name=selector]", "env in (")?;
        browser.sees("main [role=alert]", &["selector"])?;
        browser.type_into("[name=selector]", "staging)")?;
        browser.sees("tbody tr:first-child", &["store-0001"])?;
        browser.type_into("[name=search]", "0003")?;
        browser.sees("tbody tr:only-child", &["store-0003"])?;

        browser.follow("store-0003")?;
        browser.sees("tbody tr", &["postgres", "5.7.0", "Healthy"])?;
        browser.follow("Plans")?;
        browser.sees(".choice [aria-current]", &["Plans"])?;
        browser.click(".decision summary")?;
        let upgrade = ["upgrade ingress.v4.1.0 to ingress.v4.2.0", "from olm/main", "sha256:"];
        browser.sees(".decision[open]", &upgrade)?;
        assert_eq!(browser.texts(".decision[open]")?[0].matches("sha256:").count(), 1);
        // A new decision comes in above it, and it stays open.
        self.agents[3]
            .edit("kafka", |namespace| namespace.subscribe("kafka", "main").manual = true);
        browser.sees(".decision:first-child:not([open])", &["install kafka.v0.45.0"])?;
        browser.sees(".decision[open]", &upgrade)?;
        browser.fits_a_phone("cluster")
    }

    fn keeps_text_as_text(&self) -> Result {
        let browser = &self.browser;
        let is_inert = || -> Result {
            assert_eq!(browser.evaluate("document.querySelectorAll('main img').length")?, 0);
            Ok(())
        };
        self.agents[3]
            .edit("hostile", |it| it.subscribe(HOSTILE, "main").channel = Some(HOSTILE.into()));
        browser.follow("All")?;
        browser.sees(".decision", &[HOSTILE_AS_SHOWN])?;
        is_inert()?;
        for tab in ["Blocked", "Operators"] {
            browser.follow(tab)?;
            browser.sees("h1", &[tab])?;
            browser.sees("tbody a", &[HOSTILE_AS_SHOWN])?;
            is_inert()?;
        }
        browser.follow(HOSTILE_AS_SHOWN)?;
        browser.sees("h1", &[HOSTILE_AS_SHOWN])?;
        browser.sees("tbody tr", &["store-0003", HOSTILE_AS_SHOWN])?;
        browser.fits_a_phone("hostile")?;
        is_inert()?;
        self.go("operator?name=cert-manager")?;
        browser.sees("h1", &["cert-manager"])?;
        browser.follow(HOSTILE_AS_SHOWN)?;
        browser.sees(".graph .head", &["0.1.0"])?;
        is_inert()
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_the_fleet_as_it_changes() -> Result {
    let mut scene = Scene::with_many_clusters()?;
    scene.signs_in()?;
    scene.shows_a_rollout()?;
    scene.shows_operators_and_a_graph()?;
    scene.shows_what_is_blocked_until_it_is_approved()?;
    scene.pages_filters_and_shows_a_history()?;
    scene.keeps_text_as_text()?;
    let browser = &scene.browser;
    scene.has_no_script_errors()?;
    let parsed = browser.evaluate("document.body.innerHTML = '<b>markup</b>'");
    assert!(parsed.is_err_and(|error| error.to_string().contains("TrustedHTML")));

    scene.resolver.process.kill();
    browser.sees("#live", &["Out of date"])?;
    browser.sees(".graph .head", &["0.1.0"])?;
    scene.resolver.restart()?;
    browser.sees("#live", &["Live"])?;
    scene.run(&["user", "remove", "vera"])?;
    browser.sees("#refusal", &["removed"])?;
    assert_eq!(browser.texts("main")?, [""]);
    Ok(())
}
