package scheduler

import (
	"iter"
	"math/bits"
)

// nodeSet has one bit for each of a Capacity's nodes.
type nodeSet []uint64

func newNodeSet(nodes int) nodeSet { return make(nodeSet, (nodes+63)/64) }

func (s nodeSet) has(i int) bool { return s[i/64]&(1<<(i%64)) != 0 }

func (s nodeSet) put(i int, member bool) {
	s[i/64] &^= 1 << (i % 64)
	if member {
		s[i/64] |= 1 << (i % 64)
	}
}

func (s *nodeSet) copyOf(other nodeSet) nodeSet {
	*s = append((*s)[:0], other...)
	return *s
}

func (s nodeSet) keep(other nodeSet) {
	for i := range s {
		s[i] &= other[i]
	}
}

func (s nodeSet) drop(other nodeSet) {
	for i := range s {
		s[i] &^= other[i]
	}
}

func (s nodeSet) size() (members int) {
	for _, word := range s {
		members += bits.OnesCount64(word)
	}
	return members
}

// nth returns the member that has n below it. There must be one.
func (s nodeSet) nth(n int) int {
	at := 0
	for ; n >= bits.OnesCount64(s[at]); at++ {
		n -= bits.OnesCount64(s[at])
	}
	word := s[at]
	for range n {
		word &= word - 1
	}
	return at*64 + bits.TrailingZeros64(word)
}

// from yields the members from start upwards, and then those below it.
func (s nodeSet) from(start int) iter.Seq[int] {
	return func(yield func(int) bool) {
		below := uint64(1)<<(start%64) - 1
		for turn, at := 0, start/64; turn <= len(s) && len(s) > 0; turn, at = turn+1, at+1 {
			if at == len(s) {
				at = 0
			}
			word := s[at]
			switch turn {
			case 0:
				word &^= below
			case len(s):
				word &= below
			}
			for ; word != 0; word &= word - 1 {
				if !yield(at*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}
