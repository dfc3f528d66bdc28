//! What a lane costs among few others and among many, counted in the times that the engine looks at any lane.

use std::cell::Cell;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::time::Duration;

use slab::Slab;
use ucx_plugin_api::{Dial, Frame, Hello, Lane, Sent, Sink, Status, Token};

use super::Engine;
use super::simulation::{self, Fabric, SimulatedNic};
use crate::nic::Service;

/// A slab that counts the entries that are asked of it.
pub struct Counted<T>(Slab<T>, Cell<usize>);

impl<T> Default for Counted<T> {
    fn default() -> Self {
        Self(Slab::new(), Cell::new(0))
    }
}

impl<T> Counted<T> {
    fn count(&self, entries: usize) {
        self.1.set(self.1.get() + entries);
    }

    pub fn get(&self, key: usize) -> Option<&T> {
        self.count(1);
        self.0.get(key)
    }

    pub fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        self.count(1);
        self.0.get_mut(key)
    }

    pub fn iter(&self) -> slab::Iter<'_, T> {
        self.count(self.0.len());
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> slab::IterMut<'_, T> {
        self.count(self.0.len());
        self.0.iter_mut()
    }
}

impl<T> Deref for Counted<T> {
    type Target = Slab<T>;

    fn deref(&self) -> &Slab<T> {
        &self.0
    }
}

impl<T> DerefMut for Counted<T> {
    fn deref_mut(&mut self) -> &mut Slab<T> {
        &mut self.0
    }
}

impl<T> Index<usize> for Counted<T> {
    type Output = T;

    fn index(&self, key: usize) -> &T {
        self.get(key).unwrap()
    }
}

impl<T> IndexMut<usize> for Counted<T> {
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get_mut(key).unwrap()
    }
}

#[derive(Default)]
struct Tally {
    established: usize,
    frames: usize,
    ended: usize,
}

impl Sink for Tally {
    fn accept(&mut self, _: Lane, _: &Hello) -> Result<Token, Status> {
        Ok(Token(0))
    }

    fn established(&mut self, _: Token) {
        self.established += 1;
    }

    fn frame(&mut self, _: Token, _: Frame<'_>) {
        self.frames += 1;
    }

    fn ended(&mut self, _: Token, _: Status) {
        self.ended += 1;
    }

    fn transferred(&mut self, _: Token, _: Status) {}
}

const KEEPALIVE: Duration = Duration::from_secs(100);
const FRAME: Frame<'_> = Frame { kind: 1, head: &[0; 8], body: &[0; 8] };

/// A hub, the peer of all its lanes but one, and the peer of that.
struct Star {
    fabric: Fabric,
    engines: Vec<Engine<SimulatedNic>>,
    seen: Tally,
}

impl Star {
    fn dial(&mut self, to: usize) -> usize {
        let mut address = Vec::new();
        self.engines[to].address().write(&mut address);
        self.engines[0]
            .connect(&address, &Dial { hello: [0; 48], token: Token(0), has_alternative: false })
            .unwrap()
    }

    fn send(&mut self, slot: usize) {
        assert_ne!(self.engines[0].send(slot, FRAME), Sent::Busy);
    }

    fn until(&mut self, done: impl Fn(&Self) -> bool) {
        let limit = self.fabric.world().now + KEEPALIVE / 4;
        while !done(self) {
            assert!(self.fabric.world().now < limit, "it takes too long");
            self.fabric.world().step();
            for engine in &mut self.engines {
                (0..4).for_each(|_| _ = engine.progress(&mut self.seen));
                engine.tick(&mut self.seen);
            }
        }
    }

    /// The hub's looks at lanes until it has come to rest after `action`.
    fn cost(&mut self, action: impl FnOnce(&mut Self)) -> usize {
        self.engines[0].lanes.1.take();
        action(self);
        self.until(|star| {
            let is_quiet = |engine: &Engine<_>| !engine.has_pending() && engine.longest_sleep() == KEEPALIVE;
            star.engines.iter().all(is_quiet) && star.fabric.world().is_idle()
        });
        self.engines[0].lanes.1.take()
    }
}

/// The costs of a dial, of a message to each peer, of a keepalive, of a lone message and of a peer's death.
fn costs(service: Service, policy: &str, lanes: usize) -> [usize; 5] {
    let fabric = Fabric::new(1, 0.0);
    let settings = [
        ("KEEPALIVE_INTERVAL", "100s"),
        ("DC_TX_POLICY", policy),
        ("IB_SEG_SIZE", "4K"),
        // Few lanes fill the queues too.
        ("IB_TX_QUEUE_LEN", "16"),
        ("UD_WATCHED_PEERS", "1"),
    ];
    let engines = (0..3).map(|_| simulation::engine(&fabric, service, &settings, usize::MAX)).collect();
    let mut star = Star { fabric, engines, seen: Tally::default() };
    let mortal = star.dial(2);
    star.until(|star| star.seen.established == 1);
    let mut slots = Vec::new();
    let dial = star.cost(|star| {
        slots.extend((0..lanes).map(|_| star.dial(1)));
        star.until(|star| star.seen.established == lanes + 1);
    });
    let fan_out = star.cost(|star| {
        slots.iter().for_each(|&slot| star.send(slot));
        star.until(|star| star.seen.frames == lanes);
    });
    let requests = star.fabric.world().requests;
    let keepalive = star.cost(|star| {
        star.fabric.world().now += KEEPALIVE;
        star.engines.iter_mut().for_each(Engine::maintain);
    });
    let probes = star.fabric.world().requests - requests;
    assert!(service == Service::Ud || probes >= 2 * lanes, "{service:?} {policy}: {probes} probes");
    let message = star.cost(|star| {
        star.send(mortal);
        star.until(|star| star.seen.frames == lanes + 1);
    });
    let death = star.cost(|star| {
        star.engines.pop();
        star.send(mortal);
        star.engines[0].lanes[mortal].probe_due = service == Service::Ud;
        star.engines[0].mark_pending(mortal);
        star.until(|star| star.seen.ended == 1);
    });
    [dial / lanes, fan_out / lanes, keepalive / lanes, message, death]
}

#[test]
fn no_cost_grows_with_the_number_of_lanes() {
    let many = std::env::var("RDMA_LANES").map_or(4000, |lanes| lanes.parse().unwrap());
    let pools = ["dcs", "dcs_quota", "rand"].map(|policy| (Service::Dc, policy));
    for (service, policy) in [(Service::Ud, "dcs"), (Service::Srd, "dcs")].into_iter().chain(pools) {
        let [few, many] = [1000, many].map(|lanes| costs(service, policy, lanes));
        println!("{service:?} {policy}: {few:?} among 1000 lanes, {many:?} among many");
        // Unreliable datagrams are repeated while a peer works through its dials, so those may cost more.
        let skipped = (service == Service::Ud).into();
        let is_flat = few.iter().zip(many).skip(skipped).all(|(few, many)| many <= few + few / 4 + 8);
        assert!(is_flat, "{service:?} {policy}: {few:?} grows to {many:?}");
    }
}
