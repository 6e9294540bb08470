/* An element of an array of characters has the sign that the program gives it.
 * compile: cc -O0 -g -fsigned-char -Wall -Wextra -Werror characters.c -o characters
 * probe: u:./characters:take { print((args.it.plain[0], args.it.with_sign[0], args.it.without[0], args.it.word)); }
 * prints: (-56, -56, 200, abc)
 * compile: cc -O0 -g -funsigned-char -Wall -Wextra -Werror characters.c -o characters
 * probe: u:./characters:take { print((args.it.plain[0], args.it.with_sign[0], args.it.without[0], args.it.word)); }
 * prints: (200, -56, 200, abc)
 */
struct texts { char plain[2]; signed char with_sign[2]; unsigned char without[2]; char word[4]; };

void take(struct texts *it) { (void)it; }

int main(void) { take(&(struct texts){{(char)200}, {-56}, {200}, "abc"}); }
