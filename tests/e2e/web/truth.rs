//! Nothing stale shows as live, nothing undone as good, and a count opens the list that it counts.

use jiff::Timestamp;

use super::*;

impl Scene {
    fn subscribe(&self, cluster: usize, namespace: &str, package: &str, manual: bool) {
        self.agents[cluster]
            .edit(namespace, |namespace| namespace.subscribe(package, "main").manual = manual);
    }

    /// Follows a link, and checks the clusters of the Subscriptions that it leads to.
    fn opens(&self, link: &str, clusters: &[&str]) -> Result {
        self.browser.follow(link)?;
        self.browser.sees(".subscriptions", &[])?;
        assert_eq!(self.browser.texts(".subscriptions td:first-child")?, clusters, "{link}");
        Ok(())
    }

    fn marks_what_is_stale(&mut self) -> Result {
        self.browser.sees(".tile", &["5 healthy 2 blocked"])?;
        self.agents[2].disconnect();
        self.run(&["cluster", "revoke", "gone"])?;
        self.browser.sees(".tile", &["3 healthy 2 blocked 1 unknown"])?;
        self.opens("1 unknown", &["away"])?;
        self.browser.sees("tbody tr", &["Offline", "last heard", "Last known: Succeeded"])?;
        self.browser.fits_a_phone("offline")?;
        self.go("cluster?name=gone")?;
        self.browser.sees("tbody tr", &["kafka", "Revoked", "Last known"])?;
        assert_eq!(self.browser.texts(".subscriptions .good")?, [""; 0]);
        Ok(())
    }

    fn counts_what_it_lists(&self) -> Result {
        let browser = &self.browser;
        self.go("operators?search=+KAF+")?;
        browser.sees("h2", &["1 operator"])?;
        browser.click(".tile a[href*='health=healthy']")?;
        browser.sees(".subscriptions", &[])?;
        assert_eq!(browser.texts(".subscriptions td:first-child")?, ["east", "west"]);
        for (link, clusters) in
            [("0.45.0 (3)", &["away", "east", "west"][..]), ("none (2)", &["east", "east"])]
        {
            self.go("operators")?;
            self.opens(link, clusters)?;
        }
        self.go("blocked")?;
        self.opens("2 Subscriptions in 1 cluster", &["east", "east"])?;
        self.go("clusters?search=+EAS")?;
        browser.sees(".clusters tbody tr:only-child", &["east"])
    }

    fn gives_no_false_all_clear(&self) -> Result {
        for (filter, said) in [
            ("selector=env%3Dtypo", "No cluster matches"),
            ("search=typo", "No package matches"),
            ("search=kafka", "1 Subscription cannot be seen"),
            ("search=cert", "No Subscription is blocked"),
        ] {
            for (view, place) in [("blocked", "p.empty"), ("operators", ".worst")] {
                self.go(&format!("{view}?{filter}"))?;
                self.browser.sees(place, &[said])?;
            }
        }
        Ok(())
    }

    fn tells_what_came_of_a_plan(&self) -> Result {
        let browser = &self.browser;
        self.agents[0].edit("crashes", |namespace| {
            namespace.crashing.insert("ingress.v4.2.0".into());
            namespace.subscribe("ingress", "main");
        });
        self.go("cluster?name=east")?;
        browser.sees(".decision summary", &["install ingress.v4.2.0", "OperatorFailed"])?;
        browser.sees(".decision summary", &["install postgres.v5.7.0", "RequiresApproval"])?;
        browser.sees(".decision summary:has(.good)", &["install kafka.v0.45.0", "Applied"])?;
        let good = browser.texts(".decision summary:has(.good)")?;
        assert!(good.iter().all(|line| line.contains("kafka")), "{good:?}");
        browser.fits_a_phone("history")
    }

    fn draws_a_cluster_on_another_channel(&self) -> Result {
        self.agents[1].edit("certs", |namespace| {
            namespace.subscribe("cert-manager", "main").channel = Some(HOSTILE.into())
        });
        self.go("operator?name=cert-manager&channel=stable")?;
        self.browser.sees(".graph .head.used", &["1.16.0", "1 cluster, 1 off this channel"])
    }

    fn shows_an_unreadable_catalog(&self) -> Result {
        let catalog = self.files.path().join("catalog");
        fs::write(catalog.join("broken.json"), "{")?;
        self.go("blocked")?;
        self.browser.sees(".card", &["Unreadable catalogs", "main", "broken.json", "The rest"])?;
        fs::remove_dir_all(catalog)?;
        self.browser.sees(".card", &["Unreadable catalogs", "main", "last good content"])?;
        self.browser.sees(".card", &["CatalogSourcesUnhealthy", "kafka", "2 clusters"])?;
        self.browser.fits_a_phone("catalog")
    }

    fn outlasts_a_hang_and_a_crash(&mut self) -> Result {
        let browser = &self.browser;
        self.resolver.process.freeze()?;
        browser.sees("#live", &["Out of date"])?;
        // No request has timed out yet, which would be logged.
        self.has_no_script_errors()?;
        browser.sees("main.stale", &["Unreadable catalogs"])?;
        browser.follow("Clusters")?;
        browser.sees("main [role=alert]", &["does not answer"])?;
        self.resolver.process.thaw()?;
        browser.sees("#live", &["Live"])?;

        let crashed = Timestamp::now();
        self.resolver.process.kill();
        self.agents[0].disconnect();
        self.resolver.restart()?;
        self.go("cluster?name=east")?;
        browser.sees(".facts", &["Offline", "last heard"])?;
        let since = browser.evaluate("document.querySelector('.facts time').dateTime")?;
        assert!(text(&since).parse::<Timestamp>()? >= crashed, "{since}");

        self.resolver.process.freeze()?;
        browser.click("#sign-out")?;
        assert_eq!(browser.texts("main")?, [""]);
        browser.sees("#sign-in", &["Sign in"])
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_claims_no_more_than_it_knows() -> Result {
    let mut scene = Scene::start("web-truth")?;
    for (index, name) in ["east", "west", "away", "gone"].into_iter().enumerate() {
        scene.join(name, &[])?;
        scene.subscribe(index, "kafka", "kafka", false);
    }
    scene.subscribe(0, "one", "postgres", true);
    scene.subscribe(0, "two", "postgres", true);
    scene.subscribe(1, "certs", "cert-manager", false);
    scene.sign_in_as_admin()?;
    scene.marks_what_is_stale()?;
    scene.counts_what_it_lists()?;
    scene.gives_no_false_all_clear()?;
    scene.tells_what_came_of_a_plan()?;
    scene.draws_a_cluster_on_another_channel()?;
    scene.shows_an_unreadable_catalog()?;
    scene.outlasts_a_hang_and_a_crash()
}
