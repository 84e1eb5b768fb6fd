package bulk

import (
	"bufio"
	"compress/zlib"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/backstopmq/backstop/internal/ops/input"
)

// A case set is the ids of the cases that a person has seen, as text that fits in a form or a flag. The caller keeps
// it, so showing cases writes nothing, and any replica can do the operation. The text is the gaps between the sorted
// ids, as varints, compressed with a checksum, in base64.

// MaxCaseSet is the maximum number of cases in a case set.
const MaxCaseSet = 1_000_000

// encodeCaseSet sorts ids, which must be positive and distinct. It returns "" if there are none.
func encodeCaseSet(ids []int64) string {
	if len(ids) == 0 {
		return ""
	}
	slices.Sort(ids)
	var (
		gaps []byte
		last int64
		text strings.Builder
	)
	for _, id := range ids {
		gaps, last = binary.AppendUvarint(gaps, uint64(id-last)), id
	}
	encoder := base64.NewEncoder(base64.RawURLEncoding, &text)
	compressor := zlib.NewWriter(encoder)
	_, _ = compressor.Write(gaps) // writing to memory does not fail
	_, _ = compressor.Close(), encoder.Close()
	return text.String()
}

// decodeCaseSet returns the sorted ids. It returns nil only for an empty text, or with an error.
func decodeCaseSet(text string) ([]int64, error) {
	if text == "" {
		return nil, nil
	}
	damaged := input.Invalidf("the case set is incomplete or damaged; repeat the dry run, and copy all of its case set")
	decompressor, err := zlib.NewReader(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(strings.TrimSpace(text))))
	if err != nil {
		return nil, damaged
	}
	var ids []int64
	for gaps, last := bufio.NewReader(decompressor), int64(0); ; {
		gap, err := binary.ReadUvarint(gaps)
		switch {
		case errors.Is(err, io.EOF) && len(ids) > 0:
			return ids, nil
		case err != nil, gap == 0, gap > uint64(math.MaxInt64-last), len(ids) == MaxCaseSet:
			return nil, damaged
		}
		last += int64(gap)
		ids = append(ids, last)
	}
}
