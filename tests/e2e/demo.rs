//! `demo`, when it is cut short.

use crate::harness::scenario;

#[test]
fn the_demo_leaves_nothing_behind_when_its_reader_goes() {
    scenario(&["getent"], |world| {
        let left = world
            .host("mkdir tmp; TMPDIR=$PWD/tmp proxenos demo 2>/dev/null | head -n 12 >/dev/null; ls tmp");
        assert_eq!(left.ok(), "");
    });
}
