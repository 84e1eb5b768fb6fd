// Package docstest checks the docs' links, and that the Chinese pages agree with the English ones.
package docstest
