package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
)

// inputs reads from the file system, and remembers the results so that a change can be detected.
type inputs struct {
	// checks each repeat one read, and report whether the result is the same.
	checks []func() bool
}

func (in *inputs) unchanged() bool {
	return !slices.ContainsFunc(in.checks, func(same func() bool) bool { return !same() })
}

// read returns at most limit+1 bytes of a file, so that the caller can detect a file that is too large.
func (in *inputs) read(path string, limit int) ([]byte, error) {
	data, err := readAtMost(path, limit+1)
	if info, statErr := os.Stat(path); statErr == nil && !info.Mode().IsRegular() && !info.IsDir() {
		return data, err // a pipe can be read only once
	}
	in.checks = append(in.checks, func() bool {
		again, errAgain := readAtMost(path, limit+1)
		return bytes.Equal(again, data) && fmt.Sprint(errAgain) == fmt.Sprint(err)
	})
	return data, err
}

// match is [matchFiles].
func (in *inputs) match(dir, pattern string) ([]string, error) {
	paths, err := matchFiles(dir, pattern)
	in.checks = append(in.checks, func() bool {
		again, errAgain := matchFiles(dir, pattern)
		return slices.Equal(again, paths) && fmt.Sprint(errAgain) == fmt.Sprint(err)
	})
	return paths, err
}

func readAtMost(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}
