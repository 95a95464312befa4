//! Topic patterns in a trie of words. A key walks every branch that fits it at once, as in an NFA, so it costs
//! at most its words times the trie's nodes, whatever the patterns are.

use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

use super::{Target, Targets};
use crate::base::Hasher;

type NodeId = u32;
const ROOT: NodeId = 0;

#[derive(Clone, Default)]
struct Node {
    word: SmallVec<u8, 16>,
    parent: NodeId,
    /// How many children have a literal word.
    literals: u32,
    star: Option<NodeId>,
    hash: Option<NodeId>,
    targets: Targets,
}

#[derive(Clone)]
pub struct Trie {
    nodes: Slab<Node>,
    /// The nodes with a literal word, by their parent and that word.
    literals: HashTable<NodeId>,
    hasher: Hasher,
}

/// The nodes that a key has reached so far.
#[derive(Default)]
pub struct Walk {
    current: Vec<NodeId>,
    next: Vec<NodeId>,
    /// The `#` nodes, which stay reached whatever follows.
    absorbing: Vec<NodeId>,
    is_absorbing: Vec<bool>,
}

fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').skip(usize::from(key.is_empty()))
}

fn edge_hash(parent: NodeId, word_hash: u64) -> u64 {
    word_hash ^ u64::from(parent).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Trie {
    pub fn new(hasher: Hasher) -> Self {
        let mut nodes = Slab::with_capacity(1);
        nodes.insert(Node::default());
        Self { nodes, literals: HashTable::new(), hasher }
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    fn literal_child(&self, parent: NodeId, word: &[u8], word_hash: u64) -> Option<NodeId> {
        let is_it = |id: &NodeId| self.node(*id).parent == parent && *self.node(*id).word == *word;
        self.literals.find(edge_hash(parent, word_hash), is_it).copied()
    }

    fn child(&self, parent: NodeId, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.node(parent).star,
            b"#" => self.node(parent).hash,
            _ => self.literal_child(parent, word, self.hasher.hash_one(word)),
        }
    }

    fn add_child(&mut self, parent: NodeId, word: &[u8]) -> NodeId {
        let Self { nodes, literals, hasher } = self;
        let id = nodes.insert(Node { word: word.into(), parent, ..Node::default() }) as NodeId;
        match word {
            b"*" => nodes[parent as usize].star = Some(id),
            b"#" => nodes[parent as usize].hash = Some(id),
            _ => {
                nodes[parent as usize].literals += 1;
                let hash =
                    |id: &NodeId| edge_hash(nodes[*id as usize].parent, hasher.hash_one(&*nodes[*id as usize].word));
                literals.insert_unique(hash(&id), id, hash);
            }
        }
        id
    }

    pub(super) fn insert(&mut self, pattern: &[u8], target: Target) {
        let end =
            words(pattern).fold(ROOT, |at, word| self.child(at, word).unwrap_or_else(|| self.add_child(at, word)));
        self.nodes[end as usize].targets.insert(target);
    }

    pub(super) fn remove(&mut self, pattern: &[u8], target: &Target) {
        let Some(mut id) = words(pattern).try_fold(ROOT, |at, word| self.child(at, word)) else { return };
        self.nodes[id as usize].targets.remove(target);
        let is_bare = |node: &Node| node.targets.is_empty() && node.literals == 0 && node.star.or(node.hash).is_none();
        while id != ROOT && is_bare(self.node(id)) {
            let node = self.nodes.remove(id as usize);
            let parent = &mut self.nodes[node.parent as usize];
            match &*node.word {
                b"*" => parent.star = None,
                b"#" => parent.hash = None,
                word => {
                    parent.literals -= 1;
                    let hash = edge_hash(node.parent, self.hasher.hash_one(word));
                    if let Ok(entry) = self.literals.find_entry(hash, |other| *other == id) {
                        entry.remove();
                    }
                }
            }
            id = node.parent;
        }
    }

    pub(super) fn matches(&self, key: &[u8], walk: &mut Walk, found: &mut impl FnMut(&Target)) {
        if walk.is_absorbing.len() < self.nodes.capacity() {
            walk.is_absorbing.resize(self.nodes.capacity(), false);
        }
        walk.current.clear();
        walk.current.push(ROOT);
        self.enter_hashes(walk);
        for word in words(key) {
            let word_hash = self.hasher.hash_one(word);
            walk.next.clear();
            for &id in walk.current.iter().chain(&walk.absorbing) {
                let node = self.node(id);
                walk.next.extend(node.star);
                if node.literals > 0 {
                    walk.next.extend(self.literal_child(id, word, word_hash));
                }
            }
            std::mem::swap(&mut walk.current, &mut walk.next);
            self.enter_hashes(walk);
        }
        for id in walk.current.drain(..).chain(walk.absorbing.drain(..)) {
            walk.is_absorbing[id as usize] = false;
            self.node(id).targets.iter().for_each(&mut *found);
        }
    }

    /// A `#` matches no words too, so it is reached together with its parent.
    #[inline]
    fn enter_hashes(&self, walk: &mut Walk) {
        for &reached in &walk.current {
            let mut id = reached;
            while let Some(hash) = self.node(id).hash.filter(|hash| !walk.is_absorbing[*hash as usize]) {
                walk.is_absorbing[hash as usize] = true;
                walk.absorbing.push(hash);
                id = hash;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{QueueId, hasher};

    fn matches_by_definition(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match pattern {
            [] => key.is_empty(),
            [b"#", rest @ ..] => (0..=key.len()).any(|taken| matches_by_definition(rest, &key[taken..])),
            [word, rest @ ..] => {
                key.first().is_some_and(|first| *word == b"*" || word == first)
                    && matches_by_definition(rest, &key[1..])
            }
        }
    }

    fn found(trie: &Trie, key: &str) -> Vec<Target> {
        let mut targets = Vec::new();
        trie.matches(key.as_bytes(), &mut Walk::default(), &mut |target| targets.push(target.clone()));
        targets.sort();
        targets
    }

    #[test]
    fn agrees_with_the_definition_while_patterns_come_and_go() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut phrase = || {
                let chosen: Vec<_> = (0..rng.usize(0..5)).map(|_| ["a", "b", "", "*", "#"][rng.usize(0..5)]).collect();
                chosen.join(".")
            };
            let mut trie = Trie::new(hasher(seed));
            let mut bound: Vec<_> = (0..30).map(|n| (phrase(), Target::Queue(QueueId(n)))).collect();
            bound.iter().for_each(|(pattern, target)| trie.insert(pattern.as_bytes(), target.clone()));
            while let Some((pattern, target)) = bound.pop() {
                trie.remove(pattern.as_bytes(), &target);
                let key = phrase();
                let split = |text| words(text).collect::<Vec<_>>();
                let fits =
                    bound.iter().filter(|it| matches_by_definition(&split(it.0.as_bytes()), &split(key.as_bytes())));
                assert_eq!(found(&trie, &key), fits.map(|it| it.1.clone()).collect::<Vec<_>>(), "seed {seed}");
            }
            assert_eq!((trie.nodes.len(), trie.literals.len()), (1, 0));
        }
    }

    #[test]
    fn a_pattern_that_is_exponential_by_backtracking_gets_an_answer() {
        let mut trie = Trie::new(hasher(0));
        trie.insert(format!("{}b", "#.a.".repeat(60)).as_bytes(), Target::Queue(QueueId(1)));
        assert_eq!(found(&trie, &format!("{}c", "a.".repeat(120))), []);
        assert_eq!(found(&trie, &format!("{}b", "a.".repeat(120))), [Target::Queue(QueueId(1))]);
    }
}
