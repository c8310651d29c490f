package metric

// LogLoss is the mean loss of a classifier.
var LogLoss = &Metric{Key: "log_loss", Format: "log loss %.5f", of: meanLoss}
