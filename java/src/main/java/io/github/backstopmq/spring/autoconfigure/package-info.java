/**
 * The starter's implementation. Only the name of the auto-configuration class and the names of the properties are
 * public API.
 */
package io.github.backstopmq.spring.autoconfigure;
