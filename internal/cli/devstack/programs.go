package devstack

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Directories where packages install programs that are not on PATH.
var (
	postgresDirs = []string{"/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin"}
	rabbitDirs   = []string{"/usr/lib/rabbitmq/bin", "/opt/homebrew/opt/rabbitmq/sbin", "/usr/local/opt/rabbitmq/sbin"}
	mysqlDirs    = []string{"/usr/sbin", "/opt/homebrew/opt/mysql*/bin", "/usr/local/opt/mysql*/bin"}
	sbinDirs     = []string{"/usr/sbin"}
	erlangDirs   = []string{"/opt/homebrew/opt/erlang*/bin", "/usr/local/opt/erlang*/bin"}
)

// locate returns the directory that contains both program (after following links) and sibling, or "". It
// searches PATH, then the directories that match patterns.
//
// Following links and requiring a sibling skips wrapper scripts, such as Debian's /usr/sbin/rabbitmq-server,
// which switches user and uses system paths.
func locate(program, sibling string, patterns []string) string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		slices.SortStableFunc(matches, func(a, b string) int { return cmp.Compare(version(b), version(a)) })
		dirs = append(dirs, matches...)
	}
	for _, dir := range dirs {
		if !filepath.IsAbs(dir) {
			continue
		}
		target, err := filepath.EvalSymlinks(filepath.Join(dir, program))
		if err != nil {
			continue
		}
		dir = filepath.Dir(target)
		if _, err := os.Stat(filepath.Join(dir, sibling)); err != nil {
			continue
		}
		if _, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return dir
		}
	}
	return ""
}

var number = regexp.MustCompile(`(\d+)\D*$`)

// version returns the last number in a path, or 0.
func version(path string) int {
	match := number.FindStringSubmatch(path)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}
