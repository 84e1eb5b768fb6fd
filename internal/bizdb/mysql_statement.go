package bizdb

import (
	"regexp"
	"strings"
)

// statementKind says what a user's statement can do to a MySQL transaction.
type statementKind int

const (
	otherStatement   statementKind = iota // anything
	plainStatement                        // it cannot touch a savepoint or commit
	commitStatement                       // it commits, explicitly or implicitly
	releaseStatement                      // it releases a savepoint
)

var (
	// leadingComments does not match the comments that MySQL and MariaDB execute.
	leadingComments = regexp.MustCompile(`^(\s+|--\s[^\n]*|#[^\n]*|/\*\*/|/\*[^!M](?s:.*?)\*/)*`)
	plainWords      = regexp.MustCompile(`(?i)^(insert|update|delete|replace|select|with)\b`)
	commitWords     = regexp.MustCompile(`(?i)^(alter|analyze\s+table|begin(\s+work)?$|commit|create|drop|flush|grant|` +
		`lock|optimize|rename|repair|revoke|start|truncate)\b`)
	temporaryTable = regexp.MustCompile(`(?i)^(create(\s+or\s+replace)?|drop)\s+temporary\s`)
	releaseWords   = regexp.MustCompile(`(?i)^release\s+savepoint\s+[^\s;]+$`)
)

// kindOf reads only the first words. A statement that it does not recognise is watched, so a miss is safe.
func kindOf(query string) statementKind {
	text := strings.TrimRight(query[len(leadingComments.FindString(query)):], "; \t\r\n")
	switch {
	case plainWords.MatchString(text) && !strings.Contains(text, ";"):
		return plainStatement
	case commitWords.MatchString(text) && !temporaryTable.MatchString(text):
		return commitStatement
	case releaseWords.MatchString(text):
		return releaseStatement
	}
	return otherStatement
}
