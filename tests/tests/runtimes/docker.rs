use scenarios::runtimes::Engine;

#[test]
fn a_plugin_bound_rprivate_is_named() {
    crate::engines::a_plugin_bound_rprivate_is_named(Engine::Docker);
}
