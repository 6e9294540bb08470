//! The whole program of the signal witness. It copies from a signalfd (1) to a pipe (0) until that has no reader.

#[rustfmt::skip]
pub(super) const CODE: [u8; 112] = super::bytes_of(&[
    0xd280_01e0, 0xf940_07e1, 0xd280_14e8, 0xd400_0001, // prctl(PR_SET_NAME, argv[0])
    0xb200_03e9, 0xa9b7_7fe9,                           // push a pollfd for signals, one for the pipe's end, and a buffer
    0x9100_03e0, 0xd280_0041, 0xd280_0002, 0xd280_0003, // again: those two, without a timeout or a mask
    0xd280_0928, 0xd400_0001,                           // ppoll
    0x7940_1fe9, 0x3500_0189,                           // go to the exit if the pipe has an event
    0xd280_0020, 0x9100_43e1, 0xd280_1002,              // from 1, into the buffer, 128 bytes
    0xd280_07e8, 0xd400_0001,                           // read
    0xf100_001f, 0x54ff_fe4d,                           // again if there were none
    0xd280_0000, 0xd280_0808, 0xd400_0001, 0x17ff_ffee, // write them to 0, and again
    0xd280_0000, 0xd280_0ba8, 0xd400_0001,              // exit
]);
