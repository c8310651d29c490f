// Package noise draws from the discrete Gaussian exactly, by the method of Canonne, Kamath and Steinke (2020).
// It uses whole numbers only, since the gaps between floating-point numbers would show what the noise was added to.
package noise

import (
	crypto "crypto/rand"
	"encoding/binary"
	"math/rand/v2"
)

// A Sampler is for one goroutine at a time.
type Sampler struct{ random *rand.Rand }

// New returns a sampler whose bits all come from the operating system. It has no seed.
func New() Sampler { return Sampler{rand.New(new(systemBits))} }

type systemBits struct {
	buffer [4096]byte
	unread []byte
}

func (s *systemBits) Uint64() uint64 {
	if len(s.unread) == 0 {
		s.unread = s.buffer[:]
		_, _ = crypto.Read(s.unread) // it ends the program rather than fail
	}
	bits := binary.LittleEndian.Uint64(s.unread)
	s.unread = s.unread[8:]
	return bits
}

// Gaussian returns x with a probability in proportion to exp(−x²/2σ²), for σ from 1 to 2^48.
func (s Sampler) Gaussian(sigma int64) int64 {
	for {
		x := s.laplace(sigma)
		if s.keeps(max(x, -x), sigma) {
			return x
		}
	}
}

// keeps is true with probability exp(−(size−σ)²/2σ²). With |size−σ|/σ = q + r, where q is whole,
// that is exp(−1/2)^(q²) · exp(−r)^q · exp(−r²/2), so no number needs more than 64 bits.
func (s Sampler) keeps(size, sigma int64) bool {
	distance := max(size-sigma, sigma-size)
	q, r, half := distance/sigma, fraction{distance % sigma, sigma}, fraction{1, 2}
	for range q * q {
		if !s.expMinus(half) {
			return false
		}
	}
	for range q {
		if !s.expMinus(r) {
			return false
		}
	}
	return s.expMinus(r, r, half)
}

// laplace returns x with a probability in proportion to exp(−|x|/scale).
func (s Sampler) laplace(scale int64) int64 {
	for {
		size := s.random.Int64N(scale)
		if !s.expMinus(fraction{size, scale}) {
			continue
		}
		for s.expMinus() {
			size += scale
		}
		if s.chance(fraction{1, 2}) {
			return size
		}
		if size != 0 { // or 0 would come twice as often as it should
			return -size
		}
	}
}

// A fraction is from 0 to 1.
type fraction struct{ numerator, denominator int64 }

func (s Sampler) chance(f fraction) bool { return s.random.Int64N(f.denominator) < f.numerator }

// expMinus is true with probability exp(−γ), where γ is the product of the factors. That is the
// probability that the first failure among trials with chances γ/1, γ/2, γ/3, … is at an odd place.
func (s Sampler) expMinus(factors ...fraction) bool {
	for place := int64(1); ; place++ {
		success := place == 1 || s.chance(fraction{1, place})
		for _, f := range factors {
			success = success && s.chance(f)
		}
		if !success {
			return place%2 == 1
		}
	}
}
