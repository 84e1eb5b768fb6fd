// Package upgrade has only a test, with the build tag slow. It replaces the processes of the first release with
// today's, one at a time and under load, as docs/production.md describes.
package upgrade
