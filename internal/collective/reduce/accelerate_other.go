//go:build !amd64

package reduce

func accelerate(t table) table { return t }
