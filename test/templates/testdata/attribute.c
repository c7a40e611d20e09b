// Prints an extended attribute of a file.
#include <stdio.h>
#include <sys/xattr.h>

int main(int argc, char **argv) {
	char value[100] = {0};
	if (argc != 3 || getxattr(argv[1], argv[2], value, sizeof value - 1) < 0) {
		perror("getxattr");
		return 1;
	}
	puts(value);
}
