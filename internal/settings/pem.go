package settings

import (
	"fmt"
	"io"
	"os"
)

// maxPEMBytes limits a file of certificates or a key. A system's list of all public CAs has about 250 KB.
const maxPEMBytes = 4 << 20

// ReadPEM reads a file of certificates, or a key.
func ReadPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPEMBytes+1))
	if len(data) > maxPEMBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; check the path", path, maxPEMBytes>>20)
	}
	return data, err
}
