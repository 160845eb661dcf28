/** For an application's tests. */
package org.ullage.spring.test;
