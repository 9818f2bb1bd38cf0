//! Stacks an image's layers and writes out one directory of the result.
//!
//! The stack is worked out in memory, with file content spooled under numbers. Only regular files
//! are ever created, so no link in an archive can redirect a write or a later read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;
use tempfile::TempDir;

use super::error::PullError;
use crate::limits::{self, Budget, Limit};

const WHITEOUT: &str = ".wh.";
const OPAQUE_WHITEOUT: &str = ".wh..opq";
const MAX_LINK_HOPS: usize = 8;
/// Each link on the way to the directory costs another pass over the layers.
const MAX_PASSES: usize = 4;

/// Downloaded layers, lowest first.
pub(crate) struct Layers {
    files: Vec<File>,
    root: TempDir,
    scratch: PathBuf,
}

impl Layers {
    pub(super) fn new(files: Vec<File>, scratch: PathBuf) -> io::Result<Self> {
        Ok(Self { files, root: TempDir::new_in(&scratch)?, scratch })
    }

    /// Stands for the image's root directory, until this is dropped.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Writes out the image's `directory`, and returns where it is. Blocks.
    pub fn unpack(&self, directory: &str, limit: Limit) -> Result<PathBuf, PullError> {
        let named = inside_image(Path::new(directory))?;
        let mut root = named.clone();
        for _ in 0..MAX_PASSES {
            let stack = self.stack(&named, root, limit)?;
            match stack.linked_root() {
                Some(target) => root = target,
                None => {
                    let out = self.root().join(&named);
                    stack.write(&out, Budget::new(limit))?;
                    return Ok(out);
                }
            }
        }
        Err(PullError::Layout(format!("too many links lead on from /{}", named.display())))
    }

    fn stack(&self, named: &Path, root: PathBuf, limit: Limit) -> Result<Stack, PullError> {
        let mut stack = Stack {
            named: named.into(),
            root,
            nodes: BTreeMap::new(),
            layer: 0,
            spool: TempDir::new_in(&self.scratch)?,
            spooled: 0,
            wanted: Budget::new(limit),
            uncompressed: Budget::new(limits::UNCOMPRESSED_IMAGE),
            entries: Budget::new(limits::ENTRIES),
        };
        for mut file in &self.files {
            file.rewind()?;
            stack.add_layer(decompress(file)?)?;
        }
        Ok(stack)
    }
}

/// Goes by content, since tools label layers inconsistently.
fn decompress<'a>(layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut layer = BufReader::with_capacity(1 << 16, layer);
    Ok(match layer.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(layer)?)
        }
        _ => Box::new(layer),
    })
}

/// `path` relative to the image's root, without `.` and `..`.
fn inside_image(path: &Path) -> Result<PathBuf, PullError> {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir if !clean.pop() => {
                return Err(PullError::PathEscapes(path.into()));
            }
            _ => {}
        }
    }
    Ok(clean)
}

#[derive(Clone)]
enum Node {
    File { spooled: PathBuf, size: u64 },
    Link(PathBuf),
}

struct Stack {
    /// The directory that was asked for.
    named: PathBuf,
    /// Where that is, after the links that are known so far.
    root: PathBuf,
    /// What is at each path below `root`, any link on the way to it, and which layer put it there.
    nodes: BTreeMap<PathBuf, (usize, Node)>,
    layer: usize,
    spool: TempDir,
    spooled: usize,
    wanted: Budget,
    uncompressed: Budget,
    entries: Budget,
}

impl Stack {
    fn add_layer(&mut self, layer: impl Read) -> Result<(), PullError> {
        self.layer += 1;
        // The tar reader holds long names and extended headers in memory, whatever their size.
        let allowance = Cell::new(limits::ENTRY_HEADER.max);
        let mut archive = tar::Archive::new(Metered { inner: layer, allowance: &allowance });
        for entry in archive.entries()? {
            let mut entry = entry?;
            let header = limits::ENTRY_HEADER.max - allowance.replace(u64::MAX);
            self.entries.spend(1)?;
            self.uncompressed.spend(entry.size().saturating_add(header))?;
            self.add_entry(&mut entry)?;
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(limits::ENTRY_HEADER.max);
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> Result<(), PullError> {
        let path = inside_image(&entry.path()?)?;
        let parent = path.parent().unwrap_or(Path::new(""));
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            let hidden =
                if hidden == OPAQUE_WHITEOUT { parent.into() } else { parent.join(hidden) };
            self.remove_below(&hidden, self.layer);
            return Ok(());
        }
        let links_to_root =
            self.root.starts_with(&path) && entry.header().entry_type().is_symlink();
        if !path.starts_with(&self.root) && !links_to_root {
            self.nodes.remove(&path);
            return Ok(());
        }
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let node = match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.spool(entry)?
            }
            EntryType::Symlink => Node::Link(inside_image(&parent.join(target))?),
            EntryType::Link => {
                let target = inside_image(&target)?;
                self.nodes.get(&target).map_or(Node::Link(target), |(_, node)| node.clone())
            }
            _ => {
                self.nodes.remove(&path);
                return Ok(());
            }
        };
        self.remove_below(&path, usize::MAX);
        path.ancestors().for_each(|ancestor| drop(self.nodes.remove(ancestor)));
        self.nodes.insert(path, (self.layer, node));
        Ok(())
    }

    fn spool(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> Result<Node, PullError> {
        self.wanted.spend(entry.size())?;
        self.spooled += 1;
        let spooled = self.spool.path().join(self.spooled.to_string());
        let size = io::copy(entry, &mut File::create(&spooled)?)?;
        Ok(Node::File { spooled, size })
    }

    /// Removes `path` and everything in it, as far as it comes from layers before `layer`.
    fn remove_below(&mut self, path: &Path, layer: usize) {
        let below = self.nodes.range(path.to_owned()..).take_while(|(p, _)| p.starts_with(path));
        let older: Vec<_> =
            below.filter(|(_, (from, _))| *from < layer).map(|(p, _)| p.clone()).collect();
        older.iter().for_each(|path| drop(self.nodes.remove(path)));
    }

    /// Where `root` leads, if it or a directory above it is a link.
    fn linked_root(&self) -> Option<PathBuf> {
        self.root.ancestors().find_map(|ancestor| match self.nodes.get(ancestor)? {
            (_, Node::Link(target)) => {
                Some(target.iter().chain(self.root.strip_prefix(ancestor).ok()?).collect())
            }
            (_, Node::File { .. }) => None,
        })
    }

    fn write(&self, out: &Path, mut budget: Budget) -> Result<(), PullError> {
        if self.nodes.is_empty() || self.nodes.contains_key(&self.root) {
            let root = self.root.display();
            return Err(PullError::Layout(format!("it has no directory /{root} with files in it")));
        }
        for path in self.nodes.keys() {
            let Ok(relative) = path.strip_prefix(&self.root) else { continue };
            let (spooled, size) = self.follow(path)?;
            budget.spend(size)?;
            let destination = out.join(relative);
            fs::create_dir_all(destination.parent().unwrap_or(out))?;
            if !destination.exists() {
                fs::hard_link(spooled, destination)?;
            }
        }
        Ok(())
    }

    fn follow(&self, start: &Path) -> Result<(&Path, u64), PullError> {
        let mut path = start;
        for _ in 0..MAX_LINK_HOPS {
            let through_link =
                || self.nodes.get(&self.root.join(path.strip_prefix(&self.named).ok()?));
            match self.nodes.get(path).or_else(through_link) {
                Some((_, Node::File { spooled, size })) => return Ok((spooled, *size)),
                Some((_, Node::Link(target))) => path = target,
                None => break,
            }
        }
        let root = self.root.display();
        Err(PullError::Layout(format!("the link {start:?} does not lead to a file in /{root}")))
    }
}

/// Fails once more than `allowance` bytes are read.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other(limits::ENTRY_HEADER.exceeded()))?);
        Ok(count)
    }
}
