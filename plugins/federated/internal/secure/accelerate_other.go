//go:build !amd64

package secure

func accelerate(k kernels) kernels { return k }
