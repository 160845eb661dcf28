/**
 * ullage in Spring Boot: {@link org.ullage.spring.UllageListener} receives, and {@link
 * org.ullage.spring.UllageTemplate} sends. docs/spring.md is the manual.
 */
package org.ullage.spring;
