package factory

// These backends are linked into every program that uses the factory, so that
// it runs with nothing installed.
func init() {
}
