package params

// Privacy holds the parameters of differential privacy.
type Privacy struct{}

var privacyTable []Parameter
