//! The bundles that could serve a request, best first, before requirements are considered.

use std::collections::HashSet;
use std::{ptr, slice};

use olmfleet_catalog::{Channel, Entry, Package};
use olmfleet_model::{BundleName, Version};

use crate::problem::sorted_by;
use crate::{
    CatalogId, Cause, Failure, Held, HeldBack, Outcome, Problem, Request, Source, Want, pin,
};

/// How many similar names a failure lists.
const NEAREST: usize = 3;

/// An entry of a channel of a catalog.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub source: &'a Source,
    pub channel: &'a Channel,
    pub entry: &'a Entry,
}

/// The bundle that an upgrade starts from. It need not be in any catalog.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub name: &'a BundleName,
    pub version: &'a Version,
}

/// The channels that a request draws from.
pub struct Shelf<'a> {
    pub request: &'a Request,
    pub package: &'a Package,
    source: &'a Source,
    channels: &'a [Channel],
}

pub enum Offer<'a> {
    /// Never empty.
    Entries(Vec<Listed<'a>>),
    Nothing(Box<Outcome>),
}

/// The bundles that a request would go through, by edges and its pin alone: the fresh install or
/// first upgrade, then each further hop. Requirements can make [`solve`](crate::solve) differ.
pub fn upgrade_path(problem: &Problem, request: &Request) -> Vec<BundleName> {
    let mut path = Vec::new();
    let Ok(shelf) = Shelf::of(problem, request) else { return path };
    let mut offer = shelf.offer(problem);
    while let Ok(Offer::Entries(entries)) = offer {
        let mut usable = entries.iter().filter(|l| !l.entry.bundle.properties.is_deprecated());
        let Some(next) = usable.next().map(Listed::origin).filter(|o| !path.contains(o.name))
        else {
            break;
        };
        path.push(next.name.clone());
        offer = shelf.upgrades(next);
    }
    path
}

impl<'a> Offer<'a> {
    pub fn to(problem: &'a Problem, request: &'a Request) -> Self {
        Shelf::of(problem, request).and_then(|shelf| shelf.offer(problem)).unwrap_or_else(|cause| {
            Self::nothing(Outcome::Failed(Failure { request: request.clone(), cause }))
        })
    }

    fn nothing(outcome: Outcome) -> Self {
        Self::Nothing(Box::new(outcome))
    }
}

impl<'a> Listed<'a> {
    pub fn origin(&self) -> Origin<'a> {
        Origin { name: &self.entry.bundle.name, version: self.version() }
    }

    /// Two catalogs may share their content, so the entry alone does not tell them apart.
    pub fn identity(&self) -> (*const Source, *const Entry) {
        (ptr::from_ref(self.source), ptr::from_ref(self.entry))
    }

    pub fn version(&self) -> &'a Version {
        &self.entry.bundle.version
    }

    /// Edges by name are followed whatever the versions; a `skipRange` never leads backwards.
    pub fn upgrades(&self, from: Origin) -> bool {
        let forwards = || {
            let rebuilt_head = self.channel.head().bundle.name == self.entry.bundle.name;
            self.version() > from.version || (self.version() == from.version && rebuilt_head)
        };
        self.entry.upgrades(from.name.as_str(), Some(from.version))
            && self.entry.bundle.name != *from.name
            && (forwards() || self.entry.upgrades(from.name.as_str(), None))
    }
}

impl<'a> Shelf<'a> {
    fn of(problem: &'a Problem, request: &'a Request) -> Result<Self, Cause> {
        let name = request.package.as_str();
        let elsewhere = || catalogs_with(problem, name);
        let Some(source) = problem.source(&request.catalog) else {
            return Err(Cause::UnknownCatalog { elsewhere: elsewhere() });
        };
        let broken = |channel| {
            let fault = source.catalog.withheld(name, channel)?.to_string();
            Some(Cause::BrokenPackage { fault })
        };
        let Some(package) = source.catalog.package(name) else {
            return Err(broken(None).unwrap_or_else(|| Cause::UnknownPackage {
                nearest: nearest(name, source.catalog.packages().map(|package| &package.name)),
                elsewhere: elsewhere(),
            }));
        };
        let channels = match (&request.channel, &request.want) {
            (None, _) | (_, Want::Exactly { .. }) => package.channels(),
            (Some(name), _) => {
                slice::from_ref(package.channel(name.as_str()).ok_or_else(|| {
                    broken(Some(name.as_str())).unwrap_or_else(|| Cause::UnknownChannel {
                        nearest: nearest(name.as_str(), package.channels().iter().map(|c| &c.name)),
                        default: package.default_channel().name.clone(),
                    })
                })?)
            }
        };
        Ok(Self { request, package, source, channels })
    }

    /// The entries that are not skipped, best first.
    pub fn ordered(&self) -> impl Iterator<Item = Listed<'a>> {
        self.list(Channel::ordered)
    }

    pub fn entries(&self) -> impl Iterator<Item = Listed<'a>> {
        self.list(Channel::entries)
    }

    pub fn rejects(&self, listed: &Listed) -> bool {
        self.request.rejected.contains(listed.origin().name)
    }

    /// Where an upgrade of `from` may start: there, and at the rejected bundles that it `leads` to
    /// with no stop in between.
    pub fn origins<'o>(
        &self,
        from: Origin<'o>,
        leads: impl Fn(Origin, &Listed) -> bool,
    ) -> Vec<Origin<'o>>
    where
        'a: 'o,
    {
        let mut rejected: Vec<_> = self.entries().filter(|listed| self.rejects(listed)).collect();
        let mut origins = vec![from];
        let mut next = 0;
        while let Some(&at) = origins.get(next) {
            next += 1;
            origins.extend(rejected.extract_if(.., |to| leads(at, to)).map(|to| to.origin()));
        }
        origins
    }

    pub fn held_back(&self, installed: Origin, by: Held) -> Offer<'a> {
        let newer = self.ordered().map(|l| l.version()).filter(|&v| v > installed.version);
        let held = HeldBack::new(self.request, installed.name, newer, by);
        Offer::nothing(if held.newer.is_empty() {
            Outcome::UpToDate
        } else {
            Outcome::HeldBack(held)
        })
    }

    fn list(&self, part: fn(&Channel) -> &[Entry]) -> impl Iterator<Item = Listed<'a>> {
        let source = self.source;
        self.channels.iter().flat_map(move |channel| {
            part(channel).iter().map(move |entry| Listed { source, channel, entry })
        })
    }

    fn offer(&self, problem: &'a Problem) -> Result<Offer<'a>, Cause> {
        match &self.request.want {
            Want::Fresh { starting_csv: None } => self.fresh(),
            Want::Fresh { starting_csv: Some(name) } => {
                let entries = self.named(name)?;
                if let Some(range) = &self.request.pin {
                    if range.excludes(entries[0].version()) {
                        return Err(Cause::Excluded { bundle: name.clone() });
                    }
                    pin::upgrades(self, range, entries[0].origin())?;
                }
                self.unless_rejected(entries)
            }
            Want::Upgrade { installed } => {
                match problem.installed.iter().find(|c| c.name == *installed) {
                    Some(csv) => self.upgrades(Origin { name: &csv.name, version: &csv.version }),
                    None => self.fresh(),
                }
            }
            Want::Hold { .. } => Ok(Offer::nothing(Outcome::UpToDate)),
            Want::Exactly { bundle, .. } => self.named(bundle).map(Offer::Entries),
        }
    }

    fn fresh(&self) -> Result<Offer<'a>, Cause> {
        self.unless_rejected(match &self.request.pin {
            Some(range) => pin::matches(self, range)?,
            None => self.ordered().collect(),
        })
    }

    fn unless_rejected(&self, mut entries: Vec<Listed<'a>>) -> Result<Offer<'a>, Cause> {
        let bundles = names(entries.extract_if(.., |listed| self.rejects(listed)));
        if entries.is_empty() {
            return Err(Cause::Rejected { bundles });
        }
        Ok(Offer::Entries(entries))
    }

    fn named(&self, name: &BundleName) -> Result<Vec<Listed<'a>>, Cause> {
        let mut entries: Vec<_> = self.entries().filter(|l| l.entry.bundle.name == *name).collect();
        entries.sort_by_key(|listed| Some(&listed.channel.name) != self.request.channel.as_ref());
        if !entries.is_empty() {
            return Ok(entries);
        }
        let having = self.package.channels().iter().filter(|c| c.entry(name.as_str()).is_some());
        Err(Cause::UnknownBundle {
            bundle: name.clone(),
            nearest: nearest(name.as_str(), self.entries().map(|l| l.origin().name)),
            elsewhere: having.map(|channel| channel.name.clone()).collect(),
        })
    }

    fn upgrades(&self, from: Origin) -> Result<Offer<'a>, Cause> {
        if let Some(range) = &self.request.pin {
            return pin::upgrades(self, range, from);
        }
        let origins = self.origins(from, |at, to| to.upgrades(at));
        let is_next = |listed: &Listed| {
            listed.origin().name != from.name && origins.iter().any(|&at| listed.upgrades(at))
        };
        let (rejected, upgrades): (Vec<_>, Vec<_>) =
            self.ordered().filter(is_next).partition(|listed| self.rejects(listed));
        Ok(if !upgrades.is_empty() {
            Offer::Entries(upgrades)
        } else if !rejected.is_empty() {
            self.held_back(from, Held::Rejected(names(rejected)))
        } else if self.channels.iter().any(|channel| channel.head().bundle.name == *from.name) {
            Offer::nothing(Outcome::UpToDate)
        } else {
            self.held_back(from, Held::NoEdge)
        })
    }
}

/// The bundles' names in their order, each once.
pub fn names<'a>(entries: impl IntoIterator<Item = Listed<'a>>) -> Vec<BundleName> {
    let mut seen = HashSet::new();
    let names = entries.into_iter().map(|listed| listed.origin().name);
    names.filter(|name| seen.insert(*name)).cloned().collect()
}

fn catalogs_with(problem: &Problem, package: &str) -> Vec<CatalogId> {
    let sources = sorted_by(&problem.catalogs, |source| &source.id).into_iter();
    sources.filter(|s| s.catalog.package(package).is_some()).map(|s| s.id.clone()).collect()
}

/// The names most like `wanted`: those that contain it or are contained, then by edit distance.
fn nearest<'a, N: AsRef<str> + Clone + Ord + 'a>(
    wanted: &str,
    names: impl Iterator<Item = &'a N>,
) -> Vec<N> {
    // No Kubernetes name is longer, and the cost grows with the length.
    let wanted = wanted[..wanted.floor_char_boundary(253)].to_lowercase();
    let distance = |name: &str| {
        let edits = strsim::levenshtein(&wanted, name);
        let related = edits <= 2 || name.contains(&wanted) || wanted.contains(name);
        (!related, edits)
    };
    let mut ranked: Vec<_> = names.map(|name| (distance(name.as_ref()), name)).collect();
    ranked.sort();
    ranked.dedup();
    ranked.into_iter().take(NEAREST).map(|(_, name)| name.clone()).collect()
}
