package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxMatches limits the paths that each part of a pattern may match.
const maxMatches = 10_000

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

func validPattern(pattern string) bool {
	for part := range strings.SplitSeq(pattern, "/") {
		if _, err := filepath.Match(part, ""); err != nil {
			return false
		}
	}
	return !strings.Contains(pattern, "**") && !strings.ContainsAny(pattern, `\{}`)
}

// matchFiles returns the files that a valid pattern matches, sorted by name. A relative pattern starts in dir.
//
// Unlike [filepath.Glob], it reports a directory that is missing or cannot be read, because "topology apply --prune"
// would remove the topics of the files in it. And as in a shell, a wildcard does not match a leading dot: editors
// and Kubernetes keep copies under such names.
func matchFiles(dir, pattern string) ([]string, error) {
	if filepath.IsAbs(pattern) {
		dir = "/"
	}
	// After the first wildcard, a path is only a candidate, and may not exist.
	paths, candidates := []string{dir}, false
	for part := range strings.SplitSeq(pattern, "/") {
		var next []string
		for _, path := range paths {
			found, err := matchNames(path, part)
			if err != nil && (!candidates || !isAbsent(err)) {
				return nil, err
			}
			if next = append(next, found...); len(next) > maxMatches {
				return nil, fmt.Errorf("it matches more than %d names", maxMatches)
			}
		}
		paths, candidates = next, candidates || hasWildcard(part)
	}

	var files []string
	for _, path := range paths {
		if _, err := os.Lstat(path); candidates && isAbsent(err) {
			continue
		}
		switch info, err := os.Stat(path); {
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			files = append(files, path)
		case !candidates:
			return nil, fmt.Errorf("%s is not a file", path)
		}
	}
	return files, nil
}

// matchNames returns the paths in dir that match one part of a pattern.
func matchNames(dir, part string) (paths []string, err error) {
	if !hasWildcard(part) {
		return []string{filepath.Join(dir, part)}, nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		hidden := strings.HasPrefix(entry.Name(), ".") && !strings.HasPrefix(part, ".")
		if matches, _ := filepath.Match(part, entry.Name()); matches && !hidden { // the pattern is valid
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
