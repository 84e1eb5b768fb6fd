package bulk

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestACaseSetKeepsItsIDsAndAnIncompleteOneIsRefused(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		ids := []int64{1, math.MaxInt64}
		for range random.IntN(50) {
			ids = append(ids, 1+random.Int64N(1<<random.IntN(62)))
		}
		ids = slices.Compact(slices.Sorted(slices.Values(ids)))
		text := encodeCaseSet(slices.Clone(ids))
		if got, err := decodeCaseSet(text); err != nil || !slices.Equal(got, ids) {
			t.Fatalf("got %v and %v, want %v", got, err, ids)
		}
		for end := 1; end < len(text); end++ {
			if got, err := decodeCaseSet(text[:end]); err == nil {
				t.Fatalf("%d of %d characters gave %v", end, len(text), got)
			}
		}
	}
}

func TestACaseSetHasALimit(t *testing.T) {
	t.Parallel()
	ids := make([]int64, MaxCaseSet+1)
	for i := range ids {
		ids[i] = int64(i + 1)
	}
	_, atLimit := decodeCaseSet(encodeCaseSet(ids[1:]))
	if _, pastLimit := decodeCaseSet(encodeCaseSet(ids)); atLimit != nil || pastLimit == nil {
		t.Errorf("got %v at the limit, and %v past it", atLimit, pastLimit)
	}
}

func FuzzCaseSet(f *testing.F) {
	f.Add(encodeCaseSet([]int64{1, 2, 4711}))
	f.Add(" ")
	f.Fuzz(func(t *testing.T, text string) {
		// Without ids and without an error, the operation would have no limit.
		ids, err := decodeCaseSet(text)
		if err == nil && text != "" && (len(ids) == 0 || ids[0] < 1 || !slices.IsSorted(ids)) {
			t.Errorf("%q gave %v", text, ids)
		}
	})
}
